"""Tasks of the kinds that benchmarks have, all written for these tests, and the images that they run in."""

import fcntl
import hashlib
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.support.container import IMAGE, podman

# As web servers do, it takes the port as root, hands its log to another user, and becomes that user.
SERVER = r"""#!/usr/bin/perl
use IO::Socket::INET; use POSIX;
my $server = IO::Socket::INET->new(LocalPort => shift // 80, Listen => 8, ReuseAddr => 1) or die "listen: $!";
if ($> == 0) {
    open my $log, ">>", "/var/log/greeter" or die "log: $!";
    chown 33, 33, "/var/log/greeter" or die "chown: $!";
    setgid(33) && setuid(33) or die "setuid: $!";
}
$| = 1;
while (my $client = $server->accept) { print "request\n"; print $client "hello from $>\n" }
"""
_BASE = f"""FROM {IMAGE}
COPY . /build/
RUN sh -e /build/prepare && rm -r /build
"""
_PREPARE = r"""
install /build/greeter /usr/bin/greeter
mkdir -p /app /srv/apt /build/hello/DEBIAN /build/hello/usr/bin
echo 6 7 >/tmp/factors
echo port=1 >/app/settings
useradd --create-home --shell /bin/bash ann
install -o ann -m 600 /tmp/factors /home/ann/private
cd /build/hello
printf '#!/bin/sh\necho hello from apt\n' >usr/bin/hello
printf '#!/bin/sh -e\nuseradd --system hello\ninstall -d -o hello /var/lib/hello\n' >DEBIAN/postinst
printf '%s\n' 'Package: hello' 'Version: 1' 'Architecture: all' 'Maintainer: none' 'Description: hello' \
    >DEBIAN/control
chmod -R 755 .
dpkg-deb --build . /srv/apt/hello.deb
{ cat DEBIAN/control; echo Filename: ./hello.deb; stat -c 'Size: %s' /srv/apt/hello.deb
  echo SHA256: $(sha256sum </srv/apt/hello.deb | cut -c-64); } >/srv/apt/Packages
echo 'deb [trusted=yes] file:/srv/apt ./' >/etc/apt/sources.list
"""


def greeting(port):
    """Bash that prints what the server on that port says, once it is up."""
    return f"for _ in {{1..50}}; do cat </dev/tcp/127.0.0.1/{port} && break; sleep 0.1; done 2>/dev/null"


@dataclass(frozen=True)
class Task:
    solution: str
    check: str
    dockerfile: str = "WORKDIR /app"


TASKS = {
    "root": Task("mkdir /results; echo done >/results/a; echo x >>/etc/motd", "grep -q done /results/a"),
    "apt": Task(
        "apt-get update && apt-get install --yes hello",
        '[[ $(hello) == "hello from apt" && $(stat -c %U /var/lib/hello) == hello ]]',
    ),
    "service": Task("nohup greeter >/dev/null 2>&1 &", f'[[ $({greeting(80)}) == "hello from 33" ]]'),
    "new user": Task(
        "useradd -m bob && su bob -c 'id -un >~/name'",
        "[[ $(cat /home/bob/name) == bob && $(stat -c %U /home/bob/name) == bob ]]",
    ),
    "owners": Task(
        "cp /home/ann/private copy && chown ann:www-data copy && chmod 2750 copy",
        '[[ $(stat -c "%U %G %a" /app/copy) == "ann www-data 2750" ]]',
    ),
    "baked tmp": Task("read a b </tmp/factors; echo $((a * b)) >/tmp/product", "grep -qx 42 /tmp/product"),
    "workdir": Task("sed -i s/=1/=2/ settings", "grep -qx port=2 /app/settings"),
    "setuid": Task(
        "install -m 4755 /usr/bin/id /usr/local/bin/who-runs",
        "[[ $(su ann -c '/usr/local/bin/who-runs -u') == 0 ]]",
    ),
    "variables": Task(
        'echo "$MODE $PAGER $LANG $HOME ${PATH%%:*}" >/app/seen',
        "grep -qx 'a b less C /srv /opt/bin' /app/seen",
        'ENV MODE="a b" PAGER=less LANG=C HOME=/srv PATH=/opt/bin:/usr/sbin:/usr/bin',
    ),
    "image's user": Task(
        'echo "$(id -un) $HOME $(cat private)" >seen; ! touch /etc/mine',
        "grep -qx 'ann /home/ann 6 7' /home/ann/seen && [[ ! -e /etc/mine ]]",
        "USER ann\nWORKDIR /home/ann",
    ),
}


def task_image(state, dockerfile="WORKDIR /app"):
    """The name of an image with the tasks' files and these further lines. Each is built once."""
    base = _build(state, {"Dockerfile": _BASE, "prepare": _PREPARE, "greeter": SERVER})
    return _build(state, {"Dockerfile": f"FROM {base}\n{dockerfile}\n"})


def _build(state, files):
    name = f"localhost/task:{hashlib.sha256(repr(files).encode()).hexdigest()[:12]}"
    mark = state / name.replace("/", "-")
    with open(mark, "a") as lock, tempfile.TemporaryDirectory(dir=state) as folder:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not mark.read_text():
            for file, text in files.items():
                Path(folder, file).write_text(text)
            podman(state, "build", "--quiet", "--network=none", "--layers=false", "--tag", name, folder)
            mark.write_text("built")
    return name
