# Stands in for the apache/kafka image: the same entry point, set up from KAFKA_* variables by Kafka's own code.
ARG BASE
FROM ${BASE}
RUN cp -r /parts/java /opt/java \
    && install -d -o 1000 /opt/kafka/config /mnt/shared/config \
    && cp -r /parts/libs /opt/kafka/libs
COPY run /etc/kafka/docker/run
RUN cd /etc/kafka/docker && touch server.properties log4j2.yaml tools-log4j2.yaml
USER 1000:1000
CMD ["/etc/kafka/docker/run"]
