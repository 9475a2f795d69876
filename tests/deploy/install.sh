#!/usr/bin/env bash
# Installs what the deployment tests need into the user's cache, once. A part that cannot be had fails this script and
# leaves its reason in missing/PART there, which the tests that need it quote.
#
# usage: install.sh [PART...]
set -uo pipefail

cache=${XDG_CACHE_HOME:-$HOME/.cache}/thalweg/deploy
here=$(cd "$(dirname "$0")" && pwd)
repo=$(cd "$here/../.." && pwd)
python=$repo/.venv/bin/python

# need PROGRAM REMEDY
need() {
    command -v "$1" >/dev/null || { echo "$1 is not installed. $2"; return 1; }
}

need_root() {
    [[ $(uname) == Linux && $(id -u) == 0 ]] || { echo "it needs root on Linux. Run: sudo make test-deploy"; return 1; }
}

# cached NAME KEY COMMAND: runs COMMAND with a new, empty folder, unless it has finished before with the same KEY.
cached() {
    local folder=$cache/$1 key=$2
    [[ $(cat "$folder/.finished" 2>/dev/null) == "$key" ]] && return
    rm -rf "$folder"
    mkdir -p "$folder"
    "$3" "$folder"
    echo "$key" >"$folder/.finished"
}

apt_update() {
    need apt-get "Run this on Debian"
    # One unreachable third-party source fails the update, and does not matter to the install that follows.
    apt-get update -q || true
}

install_podman() {
    need_root
    local packages=(podman runc catatonit netavark aardvark-dns iptables iproute2 debootstrap)
    [[ $(dpkg-query -W -f '${db:Status-Status}\n' "${packages[@]}" | grep -cx installed) == "${#packages[@]}" ]] && return
    apt_update
    DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends -o DPkg::Lock::Timeout=120 "${packages[@]}"
}

install_kubernetes() { cached kubernetes "$(cat "$here/conda.txt")" create_conda_environment; }
create_conda_environment() {
    # Its installer puts it in ~/.local/bin, which is on PATH only after the next login.
    PATH=$PATH:$HOME/.local/bin
    # shellcheck disable=SC2016
    need micromamba 'Run: "$SHELL" <(curl -L https://micro.mamba.pm/install.sh)'
    rmdir "$1"
    micromamba create -qy -p "$1" --override-channels -c conda-forge -f "$here/conda.txt"
}

# Unpacked and not installed, because the package would start a server.
install_promtool() { cached promtool 1 unpack_prometheus; }
unpack_prometheus() {
    cd "$1"
    command -v promtool && cp "$(command -v promtool)" . && return
    need apt-get "Put promtool on PATH, for example with: brew install prometheus"
    apt_update
    apt-get download prometheus
    dpkg-deb -x prometheus_*.deb unpacked
    mv unpacked/usr/bin/promtool .
    rm -r unpacked prometheus_*.deb
}

# Stands in for the published Python image, so that no image registry is needed.
install_base() { cached base 1 bootstrap_debian; }
bootstrap_debian() {
    need_root
    need debootstrap "Run: apt-get install debootstrap"
    apt_update
    local suite mirror
    suite=$(. /etc/os-release && echo "$VERSION_CODENAME")
    # shellcheck disable=SC2016
    mirror=$(apt-get indextargets --format '$(REPO_URI)' "Codename: $suite" "Component: main" | sed -n 1p)
    # Its mounts stay in a namespace of their own, so none is left behind if it is interrupted.
    unshare --mount debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates \
        "$suite" "$1/root" "$mirror"
    chroot "$1/root" python3 -c 'import sys; print("%d.%d" % sys.version_info[:2])' >"$1/python-version"
    tar -C "$1/root" -cf "$1/root.tar" --exclude './var/cache/apt/*' --exclude './var/lib/apt/lists/*' \
        --exclude './usr/share/doc/*' --exclude './usr/share/locale/*' --exclude './usr/share/man/*' .
    rm -rf "$1/root"
}

# The image is built with no network, so its dependencies are fetched here.
install_wheels() { cached wheels "$(cat "$repo/pyproject.toml" "$repo/constraints.txt" | cksum)" download_wheels; }
download_wheels() {
    [[ -f $cache/base/.finished ]] || { echo "there is no base image to fetch them for"; return 1; }
    "$python" -m pip download -q --dest "$1" --only-binary :all: --python-version "$(cat "$cache/base/python-version")" \
        --constraint "$repo/constraints.txt" hatchling "${repo}[avro,fastapi,pydantic,sql]"
}

# Kafka's jars and a Java runtime, from which the stand-in for the published Kafka image is built.
install_kafka() {
    jars=$("$python" -c 'from thalweg.testing.kafka import kafka_jars; print(kafka_jars())')
    cached kafka "$jars" gather_kafka
}
gather_kafka() {
    need jlink "Run: apt-get install default-jdk-headless"
    cp -r "$jars" "$1/libs"
    chmod -R a+rX "$1/libs"
    jlink --add-modules java.se,jdk.management,jdk.unsupported --no-header-files --no-man-pages --output "$1/java"
}

# This machine's PostgreSQL with the libraries that it loads, from which the stand-in for the published image is built.
install_postgres() {
    "$repo/tests/prerequisites.sh" postgres
    cached postgres "$(cksum /usr/lib/postgresql/*/bin/postgres)" gather_postgres
}
gather_postgres() {
    local server
    server=$(printf '%s\n' /usr/lib/postgresql/* | sort -V | tail -n 1)
    {
        printf '%s\n' "$server" "${server/lib/share}" /usr/share/zoneinfo
        ldd "$server"/bin/* | awk '$2 == "=>" { print $3 }' | sort -u
    } | tar -cf "$1/server.tar" --dereference --hard-dereference --ignore-failed-read --files-from -
}

echo "Checking the deployment tools in $cache. Installing them takes a few minutes, once."
mkdir -p "$cache/missing" "$cache/logs"
(($#)) || set -- podman kubernetes promtool base wheels kafka postgres
status=0
for part; do
    (set -e; "install_$part") >"$cache/logs/$part" 2>&1
    # Not `if (...)`, which would switch off `set -e` inside it.
    # shellcheck disable=SC2181
    if [[ $? == 0 ]]; then
        rm -f "$cache/missing/$part"
    else
        echo "$(tail -n 1 "$cache/logs/$part") (see $cache/logs/$part)" >"$cache/missing/$part"
        echo "$part could not be installed: $(cat "$cache/missing/$part")" >&2
        status=1
    fi
done
exit $status
