#!/bin/bash
# A Docker daemon for the tests, inside isolate.sh, with the image localhost/bash:1.
#
#   docker.sh install            unpack Debian's Docker into the cache, so that no service is installed
#   docker.sh up STATE           serve the Docker Engine API at STATE/docker.sock
#   docker.sh run STATE ARGS...  run the docker client against it
#   docker.sh restart STATE      stop the daemon as a service manager would, and start it again
#   docker.sh down STATE
#
# Needs root, and the Debian packages containerd and runc.
set -euo pipefail

here=$(dirname "$(realpath "$0")")
programs=${TESTBED_CACHE:-/var/tmp/bashward-testbed}/docker
export PATH=$programs/usr/sbin:$programs/usr/bin:$PATH
action=${1:?install, up, run, restart or down}

if [[ $action == install ]]; then
    [[ ! -d $programs ]] || exit 0
    mkdir -p "${programs%/*}"
    cd "$(mktemp -d -p "${programs%/*}")"
    trap 'rm -rf "$PWD"' EXIT
    apt-get -qq -o APT::Sandbox::User=root download docker.io tini
    for package in *.deb; do dpkg -x "$package" unpacked; done
    mv -T unpacked "$programs"
    exit
fi

state=$(realpath -m "${2:?a folder for the state}")
shift 2

client() {
    DOCKER_CONFIG=$state/client DOCKER_HOST=unix://$state/docker.sock docker "$@"
}

inside() {
    "$here/isolate.sh" run "$state" "$@"
}

serve() {
    setsid --fork "$here/isolate.sh" run "$state" dockerd --config-file "$state/daemon.json" \
        </dev/null &>>"$state/service.log"
    for _ in {1..600}; do
        [[ -S $state/docker.sock ]] && client version &>/dev/null && return
        sleep 0.1
    done
    cat "$state/service.log" >&2
    return 1
}

case $action in
up)
    "$0" install
    rootfs=$("$here/image.sh")
    "$here/isolate.sh" up "$state"
    trap '"$here/isolate.sh" down "$state"' EXIT
    cat >"$state/daemon.json" <<END
{
  "hosts": ["unix://$state/docker.sock"],
  "bridge": "none",
  "iptables": false,
  "ip-forward": false,
  "ip-masq": false,
  "exec-opts": ["native.cgroupdriver=cgroupfs"],
  "cgroup-parent": "/docker",
  "insecure-registries": ["localhost"]
}
END
    # The daemon writes to /etc/docker, and its containerd to /opt/containerd.
    for folder in etc opt; do
        mkdir -p "$state/$folder"/{upper,work}
        inside mount -t overlay overlay "/$folder" \
            -o "lowerdir=/$folder,upperdir=$state/$folder/upper,workdir=$state/$folder/work"
    done
    serve
    client import --change 'ENV PATH=/usr/sbin:/usr/bin' --change 'ENV FROM_IMAGE=yes' \
        "$rootfs" localhost/bash:1 >/dev/null
    trap - EXIT
    ;;
run) client "$@" ;;
restart)
    inside bash -c 'daemon=$(</run/docker.pid); kill "$daemon"; while [[ -d /proc/$daemon ]]; do sleep 0.05; done'
    serve
    ;;
down) "$here/isolate.sh" down "$state" ;;
*)
    echo "docker.sh: unknown action $action" >&2
    exit 1
    ;;
esac
