"""A shell's state as texts that make it again in another shell. Pure; state.bash prints what is read here.

It holds the directory, variables, functions, aliases, options, traps and arguments. It cannot hold open
descriptors, `ulimit` settings or processes.
"""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

_ORDER = ("directory", "variable", "function", "options", "alias", "umask", "arguments", "traps")
"""The first words of the keys. A function may be called `declare`, and a trap would fire on what follows."""
_SINGLE_FIELDS = "vaOutjdplo"
_QUOTED = r"""\$'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+"|'[^']*+'"""
_STATEMENT = re.compile(rf"""(?:[^"'$\\\n]++|{_QUOTED}|\\.|\$)++""", re.DOTALL)
_QUOTATION = re.compile(_QUOTED, re.DOTALL)
_ESCAPE = re.compile(rb"\\([0-7]{1,3}|.)", re.DOTALL)
_ESCAPED = dict(zip(b"abEefnrtv", b"\a\b\x1b\x1b\f\n\r\t\v", strict=True))
_DECLARATION = re.compile(r"declare -\S+ (\w+)")
_BASHS_OWN = re.compile(
    r"__bw_.*|BASH(?:|OPTS|PID|_(?!ENV$|XTRACEFD$|COMPAT$).*)|COMP_WORDBREAKS|DIRSTACK|EPOCH\w+|E?UID|FUNCNAME"
    r"|GROUPS|HISTCMD|HOSTNAME|(?:HOST|MACH|OS)TYPE|LINENO|PIPESTATUS|PPID|PWD|S?RANDOM|SECONDS|SHELLOPTS"
    r"|SHLVL|_"
)
_TABLE = re.compile(r".*\ndeclare -\w*A")
_BEFORE_ITEM = re.compile(r"(?<=[( ])(?=\[)")
_OUR_TRAP = re.compile(r"trap -- '(?:\{ \\__bw_|\(\(1\)\)' (?:SIG)?XFSZ$)")
_ON_AT_FIRST = ("braceexpand", "hashall", "interactive-comments")
_NOT_CARRIED = ("errexit", "monitor", "noexec", "onecmd")
_RUNNING_JOB = re.compile(r"^\[\d+\]\S*\s+\S+\s+(.*?)(?: &)?(?: +\(wd: .*\))?$", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class ShellState:
    texts: dict[str, str]
    """By keys such as "variable PATH". Without the variables that are still as the shell was given them."""
    real_directory: str
    """Free of links. Empty if the directory is gone."""
    jobs: list[str]
    """The commands of the `&` jobs that run."""


def read_state(printed: bytes, given: Mapping[str, str]) -> ShellState | None:
    """`given` are the variables that the shell started with. None if `printed` is not whole."""
    fields: defaultdict[str, list[str]] = defaultdict(list)
    for field in printed.decode(errors="surrogateescape").split("\0"):
        fields[field[:1]].append(field[1:])
    if "." not in fields or any(len(fields[letter]) != 1 for letter in _SINGLE_FIELDS):
        return None
    one = {letter: fields[letter][0] for letter in _SINGLE_FIELDS}
    declarations = {
        match[1]: line for line in _STATEMENT.findall(one["v"]) if (match := _DECLARATION.match(line))
    }
    texts = dict(_variables(declarations, given))
    first, *others = [*reversed(fields["s"]), one["d"].removesuffix("\n")]
    steps = [
        f'\\builtin cd -- "{in_quotes(first)}"',
        *(f'\\builtin pushd -- "{in_quotes(x)}"' for x in others),
    ]
    texts["directory"] = "\n".join([*steps, "\\builtin unset -v OLDPWD"])
    for name, _, text in (function.partition("\n") for function in fields["f"]):
        if "__bw_" not in text:
            texts[f"function {name}"] = text
    for alias in _STATEMENT.findall(one["a"]):
        texts[f"alias {alias.partition('=')[0].rpartition(' ')[2]}"] = f"\\builtin {alias}"
    texts["options"] = _options(one["O"], one["o"])
    texts["umask"] = f"\\builtin {one['u']}"
    if fields["@"]:
        texts["arguments"] = " ".join(["\\builtin set --", *(f'"{in_quotes(word)}"' for word in fields["@"])])
    traps = [f"\\builtin {trap}\n" for trap in _STATEMENT.findall(one["t"]) if not _OUR_TRAP.match(trap)]
    if traps or one["l"]:
        texts["traps"] = "".join(traps) + one["l"]
    return ShellState(texts, one["p"].removesuffix("\n"), _RUNNING_JOB.findall(one["j"]))


def restoring_text(texts: Mapping[str, str]) -> str:
    """A call that gives a new shell this state. A text that bash refuses costs only itself."""
    ordered = sorted(texts, key=lambda key: _ORDER.index(key.partition(" ")[0]))
    steps = [f"\\builtin eval {shlex.quote(_runnable(key, texts[key]))}" for key in ordered]
    return "\n".join(["\\builtin shopt -s extglob", *steps, "((1))"])


def comparable(text: str) -> list[str]:
    """Equal for two texts of one state: bash lists the items of a table in an order that it does not keep."""
    return sorted(_BEFORE_ITEM.split(text.removesuffix(")"))) if _TABLE.match(text) else [text]


def in_quotes(value: str) -> str:
    """As it is spelled between double quotes."""
    for special in '\\"$`':
        value = value.replace(special, f"\\{special}")
    return value


def _runnable(key: str, text: str) -> str:
    """Bash marks its own quoting with these two characters, and in an array takes ours for such marks."""
    for character in "\x01\x7f" if key.startswith("variable") else "":
        text = text.replace(character, f"\"$'\\{ord(character):03o}'\"")
    return text


def _variables(declarations: Mapping[str, str], given: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for name in dict.fromkeys([*declarations, *given, "IFS"]):
        if _BASHS_OWN.fullmatch(name):
            continue
        declaration = declarations.get(name, "")
        if "$'" in declaration:
            declaration = _QUOTATION.sub(_as_double_quoted, declaration)
        if name not in given or declaration != f'declare -x {name}="{in_quotes(given[name])}"':
            yield f"variable {name}", f"\\builtin unset -v {name}\n{declaration}"


def _as_double_quoted(match: re.Match[str]) -> str:
    """Bash 5.2 puts a value with a line break in $'...'. In one spelling, a secret can be found."""
    if not match[0].startswith("$"):
        return match[0]

    def unescaped(escape: re.Match[bytes]) -> bytes:
        code = escape[1]
        return bytes([int(code, 8) & 0xFF if code[0] in b"01234567" else _ESCAPED.get(code[0], code[0])])

    value = _ESCAPE.sub(unescaped, match[0][2:-1].encode(errors="surrogateescape"))
    return f'"{in_quotes(value.decode(errors="surrogateescape"))}"'


def _options(listed: str, lifted: str) -> str:
    """`lifted` are the letters of the options that are off between calls. `set -e` ends with its call."""
    shopts, sets = re.findall(r"shopt -s (\w+)", listed), re.findall(r"set -o ([\w-]+)", listed)
    switches = [f"+o {name}" for name in _ON_AT_FIRST if name not in sets]
    switches += [f"-o {name}" for name in sets if name not in _NOT_CARRIED]
    switches += [f"-{letter}" for letter in sorted(set(lifted) - {"e"})]
    return "\n".join(
        [
            f"\\builtin set {' '.join(switches)}",
            '\\builtin eval "\\\\builtin shopt -u dotglob ${BASHOPTS//:/ }"',
            f"\\builtin shopt -s {' '.join(shopts)}",
        ]
    )
