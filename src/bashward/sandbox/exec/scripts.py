"""The bash that runs in the sandbox, and how it gets there without a file being installed."""

import functools
from importlib import resources

from bashward.sandbox.quoting import quote

# -p keeps the image's BASH_ENV and exported functions out of our scripts, yet passes them on.
_BASH = ("bash", "--norc", "-p", "-c")

# A script arrives on stdin, so `ps` stays readable and `pkill -f` finds none of its words.
# When one script returns, the session takes another.
LOADER = (*_BASH, 'while IFS= read -r __n && IFS= read -rN "$__n" __s; do eval "$__s"; done', "bashward")


def init_argv(first_wait: int, grace: int) -> list[str]:
    return [*_BASH, _source("init"), "bashward-init", str(first_wait), str(grace)]


def for_loader(name: str, *arguments: bytes) -> bytes:
    """What to send to LOADER so that it runs the script `name`."""
    script = b"set -- %s\n%s" % (b" ".join(map(quote, arguments)), _source(name).encode("ascii"))
    return b"%d\n%s" % (len(script), script)


@functools.cache
def _source(name: str) -> str:
    text = resources.files(__package__).joinpath(f"{name}.bash").read_text("ascii")
    lines = (line.strip() for line in text.splitlines())
    return "\n".join(line for line in lines if line and not line.startswith("#"))
