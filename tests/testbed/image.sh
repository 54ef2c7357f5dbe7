#!/bin/bash
# Prints the path of a tar file with the tests' root file system: a minimal Debian with procps and no
# Python. With --dev it also has git, Python and curl. Each is built once, in CACHE.
#
#   image.sh [--dev] [CACHE]
#
# Needs root, and the Debian package debootstrap.
set -euo pipefail

name=rootfs packages=procps
if [[ ${1:-} == --dev ]]; then
    name=dev packages=procps,git,python3,curl,ca-certificates
    shift
fi
cache=$(realpath -m "${1:-${TESTBED_CACHE:-/var/tmp/bashward-testbed}}")
archive=$cache/$name.tar
mkdir -p "$cache"
exec 9>"$cache/$name.lock"
flock 9

if [[ ! -e $archive ]]; then
    root=$(mktemp -d -p "$cache")
    trap 'rm -rf --one-file-system "$root"' EXIT
    chmod 755 "$root"
    # In a mount namespace, what debootstrap mounts is gone before the tree is packed or removed.
    if ! unshare --mount debootstrap --variant=minbase --include="$packages" bookworm "$root" \
        &>"$cache/$name.log"; then
        tail "$cache/$name.log" >&2
        exit 1
    fi
    tar --create --file "$archive.part" --directory "$root" --anchored \
        --exclude={./dev,./usr/share/{doc,man,locale},./var/cache/apt,./var/lib/apt/lists}'/*' .
    mv "$archive.part" "$archive"
fi
echo "$archive"
