"""The lines that the host sends to bash. Pure; shell.bash has the functions that they call."""

import functools
import importlib.resources
import re
import shlex
from collections.abc import Mapping

from bashward.sandbox.quoting import quote
from bashward.shell.stateless import commands_if_stateless

INTERRUPT = 60
"""The signal that makes the shell abandon its text: a real-time one, which no script is likely to trap."""

ARGV = ("bash", "--norc", "--noprofile")

# A miss here costs the job table, not correctness: bash then really exits, and its state is restored.
# Each begins with a literal and then looks behind it, which `re` finds far faster than a leading \b.
_SIGNS_OF_ERREXIT = (
    re.compile(r"set(?<!\wset)\s[^\n;&|]{0,80}-\w{0,20}e"),
    re.compile(r"errexit"),
    re.compile(r"source(?<!\wsource)\b"),
    re.compile(r"eval(?<!\weval)\b"),
    re.compile(r"\.(?<![\w./]\.)\s"),
)
_HAS_ERR_TRAP = re.compile(r"ERR(?<!\wERR)\b")
_LOW_DESCRIPTOR = re.compile(r"(?<![\w$])1\d(?=[<>])")
_A_COMMAND = re.compile(r"^[ \t]*[^#\s]", re.MULTILINE)

# Bash reads a script on a pipe one byte at a time, so each call's line is sent ahead and parsed while the
# shell is idle. An unwind abandons that line; only then does bash read the next, which is otherwise skipped.
_END = rb'{ \builtin eval "$__bw_lift";}>/dev/null&&\__bw_end %d'
_MARKER_BYTES = 16
_AFTER_UNWIND = b"\n" + _END % (_MARKER_BYTES + 1) + b"\n"
_AHEAD = (
    rb'\__bw_begin "$@"&&{ \builtin eval "$__bw_text" ${0:LINENO=0,0:0} </dev/null 2>&1 >&2;'
    rb"{ __bw_status=$? __bw_running=;\unset -f builtin;}>/dev/null;%s;}"
    b"\n"
) % (_END % (len(_AFTER_UNWIND) + _MARKER_BYTES + 1))


def ahead(last_command: str | None) -> bytes:
    """The line for the next call. It saves the state first, unless `last_command` cannot have changed it."""
    names = None if last_command is None else commands_if_stateless(last_command)
    return _AHEAD if names is None else b"\\__bw_check_names %b;%b" % (" ".join(names).encode(), _AHEAD)


def boot(
    marker: str,
    scratch: str,
    number: int,
    environment: Mapping[str, str],
    directory: str,
    *,
    restore: int | None,
    pid_namespace: bool,
    tells_of_jobs: bool,
) -> bytes:
    """Set up a new bash, which answers with one report.

    It saves its state in the files with `number`, and starts from those with the number `restore`.
    """
    stem = f"{shlex.quote(scratch)}/.bashward-"
    # The saved state has those of these variables that the user did not unset.
    forget = f"[[ $__bw_file == /dev/null ]] || unset -v {' '.join(environment)}"
    lines = [
        # Whatever an old bash says here is the reason why it did not start.
        f"printf '\\36%s<\\0' {marker}",
        "((BASH_VERSINFO * 100 + BASH_VERSINFO[1] >= 404)) || { echo found $BASH_VERSION; exit 1; }",
        "exec 2>/dev/null",
        library("shell/shell.bash"),
        f"{library('shell/plain_jobs.bash')}\n__bw_tells_of_jobs=1" if tells_of_jobs else "",
        f"__bw_files={stem}{number}- __bw_jobs={stem}jobs",
        ': >"${__bw_files}t"' + (' >"${__bw_files}0" >"${__bw_files}1"' if restore != number else ""),
        f"__bw_reaper={1 if pid_namespace else '$PPID'}; __bw_look_for_orphans",
        "__bw_list_functions; __bw_own_functions=${__bw_read[0]-none}",
        # A user's `ulimit -f` must fail the saving of state, not kill the shell.
        "trap '((1))' XFSZ",
        "export SHELL=$BASH",
        *(f"export {name}={shlex.quote(value)}" for name, value in environment.items()),
        f"cd -- {shlex.quote(directory)}; unset OLDPWD",
        # A command that dies of SIGINT then ends the text, as at a terminal, and not the shell.
        'trap "$__bw_interrupted" INT',
        "set -m"
        if restore is None
        else f'__bw_find_state {stem}{restore}-; {forget}; source "$__bw_file"; '
        f"__bw_files={stem}{number}-; __bw_adopt; [[ -v __bw_shopts ]] || set -m",
        f'__bw_report {marker} 0 "${{__bw_shopts+r}}${{__bw_final:+w$__bw_lost}}"',
        "__bw_final=",
    ]
    text = escape("\n".join(lines))
    return b'read -rN %d __bw_text; printf -v __bw_text %%b "$__bw_text"; eval "$__bw_text"\n%s' % (
        len(text),
        text + _AHEAD,
    )


def call(marker: str, tag: int, command: str, last_status: int) -> bytes:
    """Run `command`. The end marker waits in the pipe meanwhile, where the command cannot print it."""
    may_set_errexit = any(sign.search(command) for sign in _SIGNS_OF_ERREXIT)
    mode = b"e" if may_set_errexit and not _HAS_ERR_TRAP.search(command) else b"t"
    status = last_status if last_status and _A_COMMAND.search(command) else 0
    return _reserve_descriptors(command) + _run(mode, marker, tag, status, command)


def exit_trap(marker: str, tag: int, status: int) -> bytes:
    """Run the EXIT trap that the last text set, as bash would at the end of a script."""
    return _run(b"x", marker, tag, status, ":")


def complaint(message: str, status: int) -> str:
    """A line of text that prints `message` and ends the call with `status`."""
    return f"{{ \\__bw_complain {shlex.quote(message)} {status}; }} 3>&2 >/dev/null 2>&1"


def helper(name: str, **variables: str | int) -> bytes:
    """The input of a new bash that runs one of our bash files with these variables."""
    settings = (
        b"%b=%b" % (key.encode(), quote(str(value).encode(errors="surrogateescape")))
        for key, value in variables.items()
    )
    return b"%b\n%b\n" % (b" ".join(settings), library(name).encode())


def host_code(code: str) -> bytes:
    """Run our own `code` between calls."""
    return _message(b"h", "", 0, 0, code)


def ping(marker: str) -> bytes:
    """Ask for a report, behind all that is in the pipe."""
    return _message(b"h", marker, 0, 0, f"\\__bw_report {marker} 0 ''")


def move_output(pipe: str) -> bytes:
    """Write to the pipe at that path from now on, if it can be opened."""
    return host_code(f"\\__bw_move_output {shlex.quote(pipe)}")


def _reserve_descriptors(command: str) -> bytes:
    """During a call bash keeps our descriptors at the first free numbers from 10, where `exec` would fail."""
    if "exec" not in command or not (wanted := sorted(set(_LOW_DESCRIPTOR.findall(command)))):
        return b""
    code = "\n".join(f"[[ -e /dev/fd/{number} ]] || \\command exec {number}</dev/null" for number in wanted)
    return host_code(code)


def _run(mode: bytes, marker: str, tag: int, status: int, command: str) -> bytes:
    message = _message(mode, marker, tag, status, command)
    return b"%b%b)%b)\n" % (message, _AFTER_UNWIND, marker.encode())


def _message(mode: bytes, marker: str, tag: int, status: int, code: str) -> bytes:
    text = escape(code)
    return b")%b%16b%10d%3d%9d%b" % (mode, marker.encode(), tag, status, len(text), text)


def escape(text: str) -> bytes:
    """ASCII that `printf %b` turns back into the bytes of `text`."""
    return text.encode(errors="surrogateescape").decode("latin-1").encode("unicode_escape")


@functools.cache
def library(name: str) -> str:
    """One of bashward's bash files, without its indentation and whole-line comments."""
    source = importlib.resources.files("bashward").joinpath(name).read_text()
    return "\n".join(line for line in map(str.strip, source.splitlines()) if line and line[0] != "#")
