# Stands in for the postgres image: Debian's server, set up from the same variables and the same folder of scripts.
ARG BASE
FROM ${BASE}
RUN tar -xf /parts/server.tar --skip-old-files --keep-directory-symlink -C / \
    && ln -s /usr/lib/postgresql/*/bin/* /usr/local/bin/ \
    && /usr/sbin/useradd postgres \
    && install -d -o postgres /var/lib/postgresql /var/run/postgresql
COPY run /usr/local/bin/run
USER postgres
CMD ["run"]
