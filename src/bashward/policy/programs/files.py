"""Programs whose arguments name files to write or remove."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from bashward.policy.paths import join_paths
from bashward.policy.programs.effects import (
    UNSURE_OPTION,
    Call,
    Concern,
    Effect,
    Level,
    Links,
    Removes,
    Runs,
    RunsScript,
    Writes,
)
from bashward.policy.programs.options import Parsed, Spec, parse_options
from bashward.policy.values import ANY, MANY, NAME, Argument, is_known, may_be_option

_FIND_LAUNCHES = frozenset({"-exec", "-execdir", "-ok", "-okdir"})
_FIND_WRITES = frozenset({"-fprint", "-fprint0", "-fprintf", "-fls"})
_FIND_ACTIONS = _FIND_LAUNCHES | _FIND_WRITES | {"-delete"}
_FIND_VALUED = re.compile(
    r"-(i?(l?name|path|wholename|regex)|x?type|m(ax|in)depth|[acm](time|min)|[ac]?newer\w*|size|perm|user"
    r"|group|[ug]id|links|inum|samefile|printf|regextype|fstype|used|context|files0-from)"
)
_FIND_ALTERNATIVES = frozenset({"-o", "-or", ","})
_FILE_ENDINGS = (".json", ".lock", ".yaml", ".txt", ".csv", ".out", ".zip", ".tar", ".tgz", ".gz", ".png")
"""A name with one of these endings is taken for a file, on which `rm -r` is no worse than `rm`."""
_TAR_LISTING = frozenset(
    {"-t", "-f", "-v", "-z", "-j", "-J", "-a", "--list", "--file", "--verbose", "--gzip", "--zstd", "--xz"}
    | {"--wildcards", "--exclude"}
)
_SET_ID = re.compile(r"[+=][rwxXt]*s|\A0*[2-7][0-7]{3}\Z")


def by_table(call: Call) -> Iterator[Effect]:
    return table_effects(parse_options(call.arguments, call.spec), call.spec)


def table_effects(parsed: Parsed, spec: Spec) -> Iterator[Effect]:
    if parsed.unsure and not spec.writer and (spec.writes or spec.runs or spec.acts or spec.operands):
        yield UNSURE_OPTION
    for name, value in parsed.options:
        if name in spec.acts:
            yield Concern(Level.RISK, f"does more than read, because of `{name}`", name)
        elif value and name in spec.writes and value.value != "-":
            yield Writes(value.value, name, spec.writer)
        elif value and name in spec.runs:
            yield Concern(Level.DOUBT, f"launches a program, because of `{name}`", name)
            yield RunsScript(value)
    for operand in _written_operands(parsed, spec):
        if operand.value != "-":
            yield Writes(operand.value, own_job=spec.writer)


def _written_operands(parsed: Parsed, spec: Spec) -> Sequence[Argument]:
    match spec.operands:
        case "all":
            return parsed.operands
        case "second":
            several = bool(parsed.operands) and parsed.operands[0].several and not spec.writer
            return parsed.operands if several else parsed.operands[1:]
        case "first":
            return parsed.operands[:1]
        case "last" if not parsed.has(*spec.writes):
            return parsed.operands[1:][-1:]
    return ()


def remove(call: Call) -> Iterator[Effect]:
    parsed = parse_options(call.arguments, call.spec)
    recursive = call.program == "rimraf" or any(
        name in ("-r", "-R") or "--recursive".startswith(name) or not is_known(name)
        for name, _ in parsed.options
    )
    for operand in parsed.operands:
        yield Removes(operand, recursive and not operand.value.endswith(_FILE_ENDINGS), own_job=True)


def link(call: Call) -> Iterator[Effect]:
    """`ln`, and `cp`, which makes links with `-s` too."""
    parsed = parse_options(call.arguments, call.spec)
    yield from table_effects(parsed, call.spec)
    targets, folders = [each.value for each in parsed.operands], parsed.values(*call.spec.writes)
    place = folders[0].value if folders else targets.pop() if targets[1:] else "."
    is_folder = folders or targets[1:] or posixpath.basename(place) in ("", ".", "~") or place == "/tmp"
    for target in targets if parsed.has("-s", "--symbolic", "--symbolic-link") else ():
        path = f"{place}/{posixpath.basename(target.rstrip('/'))}" if is_folder else place
        start = "." if parsed.has("-r", "--relative") else posixpath.dirname(path)
        yield Links(path, join_paths(start, target))


def truncate(call: Call) -> Iterator[Effect]:
    """truncate empties files, so it may touch only what `rm -r` may."""
    for operand in parse_options(call.arguments, call.spec).operands:
        yield Removes(operand, recursive=True, own_job=True)


def date(call: Call) -> Iterator[Effect]:
    parsed = parse_options(call.arguments, call.spec)
    yield from table_effects(parsed, call.spec)
    if any(operand.value[:1].isdigit() for operand in parsed.operands) and not parsed.has("-j"):
        yield Concern(Level.RISK, "sets the clock")


def chmod(call: Call) -> Iterator[Effect]:
    if any(_SET_ID.search(argument.value) for argument in call.arguments[:3] if "/" not in argument.value):
        yield Concern(Level.RISK, "lets a program run with its owner's rights")
    yield from by_table(call)


def dd(call: Call) -> Iterator[Effect]:
    for argument in call.arguments:
        if argument.value.startswith("of="):
            yield Writes(argument.value[3:], own_job=True)


def unzip(call: Call) -> Iterator[Effect]:
    parsed = parse_options(call.arguments, call.spec)
    yield from table_effects(parsed, call.spec)
    # A further minus takes an option back, so `unzip -l --l` extracts. `-T` sets the archive's time.
    takes_back = any(re.match("-.*-", argument.value) for argument in call.arguments)
    if parsed.has("-l", "-p", "-t") and (parsed.unsure or takes_back or parsed.has("-T")):
        yield Concern(Level.DOUBT, "may do more than read an archive here")


def tar(call: Call) -> Iterator[Effect]:
    arguments = list(call.arguments)
    if arguments and arguments[0].value.isalpha():
        # The old style: `tar cfz archive`, where each letter's value comes later, in order.
        head, *arguments = arguments
        spelled = []
        for letter in head.value:
            spelled.append(head.holding(f"-{letter}"))
            if arguments and call.spec.takes_value(f"-{letter}"):
                spelled.append(arguments.pop(0))
        arguments = spelled + arguments
    parsed = parse_options(arguments, call.spec)
    yield from table_effects(parsed, call.spec)
    if parsed.has("-t", "--list") and (
        parsed.unsure
        or any(name not in _TAR_LISTING for name, _ in parsed.options)
        or any(":" in archive.value for archive in parsed.values("-f", "--file"))
    ):
        yield Concern(Level.DOUBT, "may do more than list an archive here")
    if parsed.has("-x", "--extract", "--get") and not parsed.has("-O", "--to-stdout"):
        folders = [folder.value for folder in parsed.values("-C", "--directory")]
        yield from (Writes(folder, own_job=True) for folder in folders or ["."])
    elif parsed.has("-c", "-r", "-u", "--create", "--append", "--update", "--delete"):
        archives = parsed.values("-f", "--file")
        yield from (Writes(archive.value, own_job=True) for archive in archives if archive.value != "-")


def found_by(command: Sequence[Argument]) -> list[Argument]:
    """The paths that `command` prints, if it is a `find` that prints nothing else."""
    words = [argument.value for argument in command]
    if words[:1] != ["find"] or not all(map(is_known, words)):
        return []
    prints_early = any(word in ("-print", "-print0") for word in words[:-1])
    if prints_early or any(word in _FIND_LAUNCHES or word in ("-printf", "-ls") for word in words):
        return []
    selection = _Selection()
    list(_search(command[0], command[1:], selection))
    return selection.found()


def find(call: Call) -> Iterator[Effect]:
    return _search(call.head, call.arguments, _Selection())


def _search(head: Argument, arguments: Sequence[Argument], selection: "_Selection") -> Iterator[Effect]:
    at = 0
    while at < len(arguments) and re.fullmatch(r"-[HLP]|-O\d|--", arguments[at].value):
        at += 1
    roots = []
    while at < len(arguments) and not arguments[at].value.startswith(("-", "(", "!")):
        roots.append(arguments[at])
        at += 1
    if any(may_be_option(root.value) for root in roots):
        yield UNSURE_OPTION
    selection.roots = (roots or [head.holding(".")]) if len(roots) <= 8 else [head.holding(ANY)]
    rest = iter(arguments[at:])
    for argument in rest:
        word = argument.value
        if word in _FIND_LAUNCHES:
            yield from _find_command(word, rest, selection)
        elif word == "-delete":
            yield from (Removes(found, recursive=True, via=word) for found in selection.found())
        elif word in _FIND_WRITES:
            yield Writes(next(rest, argument).value, word)
            if word == "-fprintf":
                next(rest, None)
        elif _FIND_VALUED.fullmatch(word):
            value = next(rest, argument).value
            selection.test(word, value)
            if MANY in value:
                yield UNSURE_OPTION
        elif may_be_option(word):
            yield UNSURE_OPTION
        else:
            selection.test(word, "")


class _Selection:
    """The paths that the tests of a `find` so far let through."""

    def __init__(self) -> None:
        self.roots: list[Argument] = []
        self._names: list[str] = []
        self._words: list[str] = []
        self._previous = ""
        self._may_be_negated = False
        self._in_brackets = 0

    def test(self, word: str, value: str) -> None:
        # A test that is negated, alone or in brackets, says nothing about the names that are found.
        self._may_be_negated = self._previous in ("!", "-not") or (
            self._may_be_negated and self._in_brackets > 0
        )
        self._previous = word
        self._in_brackets += (word == "(") - (word == ")")
        if word in ("-name", "-iname") and not self._may_be_negated:
            self._names.append(re.sub(r"\*+|\?|\[[^]]{0,40}\]", NAME, value))
        if (
            word not in ("-type", "-maxdepth", "-mindepth", "-prune", "-depth", "-print", "-print0")
            and len(self._words) < 99
        ):
            self._words.append(word)

    def found(self) -> list[Argument]:
        shape = " ".join(self._words)
        if re.fullmatch(r"\( -i?name( -o -i?name){0,7} \)", shape):
            names = self._names
        elif self._names and not _FIND_ALTERNATIVES.intersection(self._words) and len(self._words) < 99:
            names = self._names[:1]
        else:
            names = [NAME]
        return [root.holding(f"{root.value}/{NAME}/{name}") for root in self.roots for name in names]


def _find_command(action: str, rest: Iterator[Argument], selection: _Selection) -> Iterator[Effect]:
    command: list[Argument] = []
    for argument in rest:
        if argument.value == ";" or (argument.value == "+" and command and command[-1].value == "{}"):
            break
        # An unknown word could be the `;` that ends the command.
        may_follow_end = bool(command) and command[-1].value.startswith(ANY)
        if MANY in argument.value or (may_follow_end and argument.value in _FIND_ACTIONS):
            yield UNSURE_OPTION
        command.append(replace(argument, several=True) if argument.value == "{}" else argument)
    for found in selection.found():
        filled = [part.holding(part.value.replace("{}", found.value)) for part in command]
        yield Runs(filled, directory=ANY if action.endswith("dir") else "", keeps_stdin=False)


def fd(call: Call) -> Iterator[Effect]:
    for at, argument in enumerate(call.arguments):
        launch = re.fullmatch(
            r"--exec(?:-batch)?(?:=(.*))?|-[HIuisgFalLp01q]*[xX]=?(.*)", argument.value, re.S
        )
        if launch:
            attached = [argument.holding(text) for text in launch.groups() if text]
            command = [*attached, *call.arguments[at + 1 :]]
            ends = [index for index, part in enumerate(command) if part.value == ";"]
            if ends and ends[0] < len(command) - 1:
                yield Concern(Level.UNSEEN, "has more arguments after its command; put the command last")
            filled = [part.holding(re.sub(r"\{[/.]*\}", MANY, part.value)) for part in command]
            yield Runs([*filled, argument.holding(MANY)], keeps_stdin=False)
            call = replace(call, arguments=call.arguments[:at])
            break
    if parse_options(call.arguments, call.spec).unsure:
        yield UNSURE_OPTION
