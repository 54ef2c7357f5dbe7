"""The lines that the host sends to bash. Pure; shell.bash has the functions that they call."""

import shlex
from collections.abc import Mapping, Sequence

from bashward.sandbox.scripts import load_script, quote
from bashward.shell.outline import Outline

INTERRUPT = 60
"""The signal that makes the shell abandon its text: a real-time one, which no script is likely to trap."""

ARGV = ("bash", "--norc", "--noprofile", "-p")
"""-p keeps bash from reading $BASH_ENV before our variables are set."""

# As bash does: the name is expanded, and is not looked for on PATH.
_READ_BASH_ENV = r"""if [[ $BASH_ENV ]]; then __bw_code=${BASH_ENV@P}
case $__bw_code in /*) ;; '~/'*) __bw_code=$HOME${__bw_code:1} ;; *) __bw_code=./$__bw_code ;; esac
\builtin source "$__bw_code" </dev/null >/dev/null; \builtin set +eu; fi"""

_JOB_CONTROL_OFF = r"[[ -o monitor ]] && \builtin set +m && __bw_ungrouped=1"
_JOB_CONTROL_ON = (
    r"[[ ${__bw_ungrouped-} ]] && ! \builtin shopt -q lastpipe && \builtin set -m && __bw_ungrouped="
)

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


class JobControl:
    """Each pipeline has its own process group. This makes the exceptions, each for one call."""

    def __init__(self) -> None:
        self._may_be_off = self._may_have_lastpipe = self._wraps_kill = False

    def prelude(self, outline: Outline) -> bytes:
        """What to send ahead of a text. Usually nothing."""
        # Under job control `setsid` forks, so `$!` is not its program, and `lastpipe` does nothing.
        is_off = outline.sets_lastpipe or outline.runs("setsid")
        self._may_have_lastpipe |= outline.sets_lastpipe
        lines = []
        if is_off or self._may_be_off or self._may_have_lastpipe:
            lines.append(_JOB_CONTROL_OFF if is_off else _JOB_CONTROL_ON)
        if outline.kills_own_group:
            lines.append(load_script("shell/kill_own_group.bash"))
        elif self._wraps_kill:
            lines.append(r"\builtin unset -f kill")
        self._may_be_off, self._wraps_kill = is_off, outline.kills_own_group
        return host_code("\n".join(lines)) if lines else b""


def ahead(last: Outline | None) -> bytes:
    """The line for the next call. It saves the state first, unless the `last` text cannot have changed it."""
    if last is None or last.changes_state:
        return _AHEAD
    return b"\\__bw_check_names %b;%b" % (" ".join(last.programs).encode(), _AHEAD)


def boot(
    marker: str,
    scratch: str,
    number: int,
    environment: Mapping[str, str],
    directory: str,
    *,
    unset: Sequence[str],
    definitions: str,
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
        "exec 2>/dev/null; set +p",
        load_script("shell/shell.bash"),
        f"{load_script('shell/plain_jobs.bash')}\n__bw_tells_of_jobs=1" if tells_of_jobs else "",
        f"__bw_files={stem}{number}- __bw_jobs={stem}jobs",
        ': >"${__bw_files}t"' + (' >"${__bw_files}0" >"${__bw_files}1"' if restore != number else ""),
        f"__bw_reaper={1 if pid_namespace else '$PPID'}; __bw_look_for_orphans",
        "__bw_list_functions; __bw_own_functions=${__bw_read[0]-none}",
        # A user's `ulimit -f` must fail the saving of state, not kill the shell.
        "trap '((1))' XFSZ",
        "export SHELL=$BASH",
        *(f"export {name}={shlex.quote(value)}" for name, value in environment.items()),
        f"cd -- {shlex.quote(directory)}; unset OLDPWD",
        *((f"unset -v {' '.join(unset)}", definitions, _READ_BASH_ENV) if restore is None else ()),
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


def call(marker: str, tag: int, source: str, outline: Outline, last_status: int) -> bytes:
    """Run a text. The end marker waits in the pipe meanwhile, where the text cannot print it."""
    # An unforeseen `set -e` costs only the job table: bash then really exits, and its state is restored.
    mode = b"e" if outline.may_set_errexit and not outline.traps_errors else b"t"
    return _reserve_descriptors(outline) + _run(
        mode, marker, tag, 0 if outline.is_empty else last_status, source
    )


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
    return b"%b\n%b\n" % (b" ".join(settings), load_script(name).encode())


def host_code(code: str) -> bytes:
    """Run our own `code` between calls."""
    return _message(b"h", "", 0, 0, code)


def ping(marker: str) -> bytes:
    """Ask for a report, behind all that is in the pipe."""
    return _message(b"h", marker, 0, 0, f"\\__bw_report {marker} 0 ''")


def print_state(marker: str, file: str, *, to_pipe: bool) -> bytes:
    """Write the state to `file`, perhaps send that as this exchange's output, and report."""
    settings = f"__bw_to={shlex.quote(file)} __bw_marker={marker if to_pipe else ''}"
    return host_code(f"{settings}\n{load_script('shell/state.bash')}") + ping(marker)


def move_output(pipe: str) -> bytes:
    """Write to the pipe at that path from now on, if it can be opened."""
    return host_code(f"\\__bw_move_output {shlex.quote(pipe)}")


def _reserve_descriptors(outline: Outline) -> bytes:
    """During a call bash keeps our descriptors at the first free numbers from 10, where `exec` would fail."""
    if "exec" not in outline.programs or not (wanted := sorted(outline.descriptors)):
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
