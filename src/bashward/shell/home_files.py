"""`env.home_files`: settings that a program takes only from a file in its home."""

from collections.abc import Mapping

from bashward.errors import SandboxError
from bashward.output.printable import printable
from bashward.sandbox import Sandbox

_PATIENCE_SECONDS = 60
# One that is there stays: the folder may be the host's own, through sandbox.write.
_WRITE = 'file=${1:-$HOME}/$2; [[ -e $file || -L $file ]] || { mkdir -p "${file%/*}" && cat >"$file"; }'


async def write_home_files(sandbox: Sandbox, files: Mapping[str, str]) -> None:
    """After each start. Commands that are not confined have the user's own home, which is left alone."""
    for name, text in files.items() if sandbox.traits.confined else ():
        argv = ["bash", "-pc", _WRITE, "bashward", sandbox.environment().get("HOME", ""), name]
        status, said = await sandbox.execute(argv, text.encode(), max_output=400, timeout=_PATIENCE_SECONDS)
        if status:
            reason = printable(said.decode(errors="replace").strip(), keep_newlines=False)
            raise SandboxError(f"env.home_files: cannot write ~/{name}: {reason}")
