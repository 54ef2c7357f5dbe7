"""Recognises texts that cannot change the shell's state, after which it need not be saved again. Pure.

Any doubt counts as a change. Bash itself then checks that none of the names is a function or an alias.
"""

import re

_LONGEST = 2000
# Every builtin and reserved word, but for those that only print or signal.
_STATEFUL = frozenset(
    ". alias bg bind break builtin caller case cd command compgen complete compopt continue coproc declare "  # noqa: SIM905
    "dirs disown do done elif else enable esac eval exec exit export fc fg fi for function getopts hash "
    "history if let local logout mapfile popd printf pushd read readarray readonly return select set shift "
    "shopt source suspend test then time trap typeset ulimit umask unalias unset until wait while".split()
)
_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\$`]|\\.|\$[\w?]|\$\{\w+\})*"|\\.|\$\{\w+\}""", re.DOTALL)
# What is left of quotes, and whatever can assign, define a function or hide where a command starts.
_DOUBTFUL = re.compile(r"""["'\\`#{]|<<|\(\s*[()]|\$[\[\0]""")
_SEPARATOR = re.compile(r"(?:(?<![<>])&|[;|()\n])+")
_NAME = re.compile(r"[ \t]*(?:([\w./:][\w./+-]*)(?:[ \t]|\Z)|\Z)", re.ASCII)


def commands_if_stateless(text: str) -> list[str] | None:
    """The names of the commands in `text`, or None if it may change a variable, an option or the like."""
    if len(text) > _LONGEST or _DOUBTFUL.search(bare := _QUOTED.sub("\0", text)):
        return None
    names = []
    for command in _SEPARATOR.split(bare):
        if not (first := _NAME.match(command)) or first[1] in _STATEFUL:
            return None
        if first[1]:
            names.append(first[1])
    return names
