#!/bin/bash
# Boots Debian's kernel and systemd under qemu, with cgroup v2 only and no network, and runs PAYLOAD/run
# there as root. Prints the guest's console. The guest's image is built once, in CACHE.
#
#   guest.sh PAYLOAD [CACHE]
#
# Needs root, x86-64, and the Debian packages debootstrap, e2fsprogs and qemu-system-x86.
set -euo pipefail

payload=$1
cache=$(realpath -m "${2:-${TESTBED_CACHE:-/var/tmp/bashward-testbed}}")
archive=$("$(dirname "$0")/../../testbed/image.sh" "$cache")
scratch=$(mktemp -d -p "$cache")
trap 'rm -rf --one-file-system "$scratch"' EXIT

if [[ ! -e $cache/guest.img ]]; then
    root=$scratch/root
    mkdir "$root"
    tar --extract --file "$archive" --directory "$root"
    cp /etc/resolv.conf /etc/hosts "$root/etc/"
    cp -r /etc/apt/apt.conf.d "$root/etc/apt/"
    unshare --mount --pid --fork bash -ec '
        mount --rbind /dev "$1/dev"
        mount -t proc proc "$1/proc"
        exec chroot "$1" bash -ec "$2"' - "$root" '
        export DEBIAN_FRONTEND=noninteractive
        mkdir -p /var/cache/apt/archives/partial /usr/share/man/man1
        apt-get update
        apt-get install -y --no-install-recommends systemd dbus dbus-user-session libpam-systemd bubblewrap python3
        cd /tmp
        apt-get download "$(apt-cache depends linux-image-cloud-amd64 | grep -o "linux-image-[0-9].*")"
        dpkg-deb --fsys-tarfile linux-image-*.deb | tar -xO --wildcards "./boot/vmlinuz-*" >/vmlinuz
        rm -r linux-image-*.deb /var/cache/apt/archives /var/lib/apt/lists
        useradd --create-home --uid 1000 tester
        mkdir -p /payload /var/lib/systemd/linger
        touch /var/lib/systemd/linger/tester' &>"$cache/guest.log" || { tail "$cache/guest.log" >&2; exit 1; }
    cat >"$root/etc/systemd/system/payload.service" <<'UNIT'
[Unit]
Wants=dbus.service user@1000.service
After=dbus.service user@1000.service
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate

[Service]
Type=oneshot
ExecStart=mount -o ro /dev/nvme0n2 /payload
ExecStart=/payload/run
StandardOutput=tty
TTYPath=/dev/ttyS0
UNIT
    mv "$root/vmlinuz" "$cache/guest.kernel"
    mke2fs -q -t ext4 -d "$root" "$scratch/guest.img" 1G >&2
    mv "$scratch/guest.img" "$cache/guest.img"
fi

mke2fs -q -t ext4 -d "$payload" "$scratch/payload.img" 200M >&2
timeout 900 qemu-system-x86_64 -accel tcg -m 1024 -nodefaults -nographic -no-reboot -nic none -serial stdio \
    -kernel "$cache/guest.kernel" \
    -append 'root=/dev/nvme0n1 rootwait rw console=ttyS0 loglevel=1 panic=-1 init=/lib/systemd/systemd
             systemd.unit=payload.service systemd.show_status=false' \
    -device nvme,id=disks,serial=disks \
    -drive "file=$cache/guest.img,format=raw,if=none,id=root,snapshot=on" -device nvme-ns,drive=root,nsid=1 \
    -drive "file=$scratch/payload.img,format=raw,if=none,id=payload" -device nvme-ns,drive=payload,nsid=2 \
    </dev/null
