"""What a new shell starts with: its variables, and the files in its home."""

from collections.abc import Mapping

from bashward.config import Config
from bashward.errors import SandboxError
from bashward.guards.network.clients import keep_network_settings
from bashward.output.printable import printable
from bashward.sandbox import Sandbox

_PATIENCE_SECONDS = 60
# A file that exists is kept: the folder may be the host's own, through sandbox.write.
_WRITE = 'file=${1:-$HOME}/$2; [[ -e $file || -L $file ]] || { mkdir -p "${file%/*}" && cat >"$file"; }'
# Nobody is there to close a pager or answer a prompt. An editor that succeeds at once lets
# `git rebase --continue` finish, and makes a commit without a message abort.
_UNATTENDED = {
    "TERM": "dumb",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "MANPAGER": "cat",
    "EDITOR": "true",
    "VISUAL": "true",
    "GIT_EDITOR": "true",
    "GIT_SEQUENCE_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS_REQUIRE": "never",
    "DEBIAN_FRONTEND": "noninteractive",
    "PIP_NO_INPUT": "1",
    # Otherwise Python's prints come after its tracebacks, and a timeout loses them.
    "PYTHONUNBUFFERED": "1",
}


def shell_environment(
    config: Config, host: Mapping[str, str], backend: Mapping[str, str], *, host_programs: bool
) -> dict[str, str]:
    """Our defaults, then the back end's variables, then the user's. Later ones win, but for the proxy's."""
    variables = {**_UNATTENDED, "LANG": "C.UTF-8"}
    if host_programs:
        for name, value in host.items():
            is_locale = name in ("LANG", "LANGUAGE", "TZ") or (name.startswith("LC_") and name.isidentifier())
            if is_locale and value not in ("", "C", "POSIX"):
                variables[name] = value
    variables.update(backend)
    variables.update(
        (name, host[name]) for name in (*config.env.inherit, *config.env.secrets) if name in host
    )
    variables.update(config.env.set)
    return keep_network_settings(variables, backend, config, host)


async def write_home_files(sandbox: Sandbox, files: Mapping[str, str]) -> None:
    """For `env.home_files`, after each start. The user's own home is left alone."""
    for name, text in files.items() if sandbox.traits.confined else ():
        argv = ["bash", "-pc", _WRITE, "bashward", sandbox.environment().get("HOME", ""), name]
        status, said = await sandbox.execute(argv, text.encode(), max_output=400, timeout=_PATIENCE_SECONDS)
        if status:
            reason = printable(said.decode(errors="replace").strip(), keep_newlines=False)
            raise SandboxError(f"env.home_files: cannot write ~/{name}: {reason}")
