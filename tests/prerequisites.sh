#!/usr/bin/env bash
# Installs the system packages that a target of the Makefile needs and this machine lacks. If it cannot, it fails with
# the command that would.
#
# usage: prerequisites.sh [python] [broker] [java] [browser] [git] [node] [postgres]
set -euo pipefail

has() { command -v "$1" >/dev/null; }

# Prints each package that is wanted and missing.
missing() {
    for need in "$@"; do
        case $need in
        python)
            "${PYTHON:-python3}" -c 'import ensurepip, venv' 2>/dev/null || echo python3-venv ;;
        broker)
            # With a container engine, Kafka runs without Java.
            has java && has mvn || { [[ ${THALWEG_KAFKA_IMAGE-} != none ]] && docker info &>/dev/null; } || missing java ;;
        java)
            has java && has javac || echo default-jdk-headless
            has mvn || echo maven ;;
        browser)
            has chromium || echo chromium
            has chromedriver || echo chromium-driver ;;
        git)
            has git || echo git ;;
        node)
            has node || echo nodejs ;;
        postgres)
            has initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || echo postgresql ;;
        *)
            echo "prerequisites.sh does not know '$need'" >&2
            return 2 ;;
        esac
    done
}

give_up() {
    echo "These are missing, and $1: $packages" >&2
    echo "On Debian, run this as root: apt-get update && apt-get install $packages" >&2
    exit 1
}

packages=$(missing "$@")
packages=${packages//$'\n'/ }
[[ -n $packages ]] || exit 0

has apt-get || give_up "there is no apt-get to install them with"
as_root=(env DEBIAN_FRONTEND=noninteractive)
if [[ $(id -u) != 0 ]]; then
    has sudo || give_up "only root can install them"
    as_root=(sudo "${as_root[@]}")
fi
echo "Installing $packages"
# One unreachable third-party source fails the update, and does not matter to the install that follows.
"${as_root[@]}" apt-get update -qq || true
# shellcheck disable=SC2086
"${as_root[@]}" apt-get install -qqy --no-install-recommends -o DPkg::Lock::Timeout=120 $packages >/dev/null ||
    give_up "apt-get could not install them"
[[ -z $(missing "$@") ]] || give_up "installing them did not help; check PATH and PYTHON"
