"""Process groups. As at a terminal, each pipeline has its own; this has the calls that need it otherwise."""

import re

from bashward.shell import script

# Under job control `setsid` forks, so its status and `$!` are not its program's, and `lastpipe` does nothing.
_NEEDS_ONE_GROUP = re.compile(r"setsid|lastpipe")
_KILLS_OWN_GROUP = re.compile(r"kill\s+(?:[-\w]+\s+){0,3}?[\"']?(?:0(?![\w.])|-\$\$)")

_OFF = r"[[ -o monitor ]] && \builtin set +m && __bw_ungrouped=1"
_ON = r"[[ ${__bw_ungrouped-} ]] && ! \builtin shopt -q lastpipe && \builtin set -m && __bw_ungrouped="
# In a script, `kill 0` means all that the script started. Here that group holds the shell and nothing else.
_WRAP_KILL = r"""
\builtin jobs -p >|"${__bw_files}t" && \builtin mapfile -t __bw_older_jobs <"${__bw_files}t"
function kill {
  if [[ $BASHPID != "$$" || $# == 0 || $1 == -l || (${!#} != 0 && ${!#} != "-$$") ]]; then
    \builtin kill "$@"
    \builtin return
  fi
  if (($# == 1)); then \builtin set -- -- 0; fi
  \builtin jobs -p >|"${__bw_files}t" && \builtin mapfile -t __bw_read <"${__bw_files}t"
  for __bw_code in "${__bw_read[@]}"; do
    for __bw_slot in "${__bw_older_jobs[@]}"; do [[ $__bw_slot != "$__bw_code" ]] || \builtin continue 2; done
    \builtin kill "${@:1:$#-1}" "-$__bw_code" || \builtin kill "${@:1:$#-1}" "$__bw_code" || ((1))
  done 2>/dev/null
}"""
_UNWRAP_KILL = r"\builtin unset -f kill"


class Groups:
    """Remembers what the last call changed, so that the next one can undo it."""

    def __init__(self) -> None:
        self._ungrouped = False
        self._may_have_lastpipe = False
        self._wraps_kill = False

    def prelude(self, command: str) -> bytes:
        """What to send ahead of `command`. Usually nothing."""
        ungrouped = bool(_NEEDS_ONE_GROUP.search(command))
        wraps_kill = bool(_KILLS_OWN_GROUP.search(command))
        self._may_have_lastpipe |= ungrouped and "lastpipe" in command
        lines = []
        if ungrouped or self._ungrouped or self._may_have_lastpipe:
            lines.append(_OFF if ungrouped else _ON)
        if wraps_kill or self._wraps_kill:
            lines.append(_WRAP_KILL if wraps_kill else _UNWRAP_KILL)
        self._ungrouped, self._wraps_kill = ungrouped, wraps_kill
        return script.host_code("\n".join(lines)) if lines else b""
