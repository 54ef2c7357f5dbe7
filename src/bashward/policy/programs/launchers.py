"""Programs that run another: wrappers, shells, and the runners of project environments."""

import re
from collections.abc import Iterator, Sequence

from bashward.policy.programs.effects import (
    Call,
    Concern,
    Effect,
    Level,
    Runs,
    RunsFile,
    RunsScript,
    Wraps,
    Writes,
)
from bashward.policy.programs.files import found_by
from bashward.policy.programs.options import SHELL_OPTIONS, Parsed, parse_options
from bashward.policy.values import ANY, MANY, NAME, Argument, is_known, may_be_option

_UNCLEAR = Concern(Level.UNSEEN, "has arguments that leave unclear which command it runs")
_SCRIPT_NAMES = frozenset(
    {"test", "watch", "script", "time", "eval", "export", "source", ".", "read", "sort", "split", "zip", "fc"}
)
"""After `yarn` or `pnpm`, these more likely name a package's script than a program or a builtin."""
_NODE_VERSION = re.compile(r"v?\d[\d.]*|lts/.+|default|stable")
_SHELL_FLAGS = re.compile(r"[-+][abcefhilmnpstuvxBCEPTo]+|--(norc|noprofile|login|noediting|verbose)")


def launcher(call: Call) -> Iterator[Effect]:
    spec = call.spec
    parsed = parse_options(call.arguments, spec, stop_at_operand=True)
    separated = spec.role == "runner" and call.arguments[:1] and call.arguments[0].value == "--"
    # `runuser -u USER` has no operand to skip, and the version after `nvm exec` is optional.
    skip = 0 if separated or parsed.values("-u") else spec.skip
    if call.program == "nvm" and parsed.operands and _NODE_VERSION.fullmatch(parsed.operands[0].value):
        skip = 1
    command = parsed.operands[skip:]
    if spec.skip and command and command[0].value in spec.runs:
        parsed.options.append((command[0].value, command[-1]))
        command = []
    command = command[1:] if command and command[0].value == "--" else command
    scripts = parsed.values(*spec.runs)
    if parsed.has(*spec.acts):
        return
    if spec.role == "wrapper" and (command or scripts):
        yield Wraps()
    yield from (Writes(path.value) for path in parsed.values(*spec.writes))
    yield from map(RunsScript, scripts)
    directory = "/".join(folder.value for folder in parsed.values(*spec.moves)[-1:])
    if spec.role == "runner":
        if command:
            name = re.sub(r"(?<=.)@[^/]*\Z", "", command[0].value)
            yield Runs([command[0].holding(name), *command[1:]], lenient=True, directory=directory)
        if command[1:] and not all(spec.knows(name) for name, _ in parsed.options):
            # An option that the table lacks may have taken the first operand as its value.
            yield Runs(parse_options(command[1:], spec, True).operands, lenient=True, directory=directory)
    elif command and not _is_clear(call, parsed, command):
        yield _UNCLEAR
    elif command and spec.as_script:
        # `parallel` adds arguments of its own to the text.
        added = [MANY] if spec.role == "launcher" else []
        yield RunsScript(command[0].holding(" ".join([*(part.value for part in command), *added])))
    elif command:
        environment, command = _leading_assignments(command) if spec.role == "launcher" else ((), command)
        yield Runs(command, directory=directory, environment=environment)
    elif call.stdin and spec.role == "launcher" and not scripts:
        # With no command, `su`, `sudo -i` and their kind start a shell.
        yield RunsScript(call.stdin)


def package_tool(call: Call) -> Iterator[Effect]:
    """`pnpm TOOL` and `yarn run TOOL` start a package's program, unless the word is their own command."""
    words = parse_options(call.arguments, call.spec, stop_at_operand=True).operands
    words = words[2:] if words and words[0].value == "workspace" else words
    if words and words[0].value in ("run", "exec"):
        words = parse_options(words[1:], call.spec, stop_at_operand=True).operands
    if words and is_known(name := words[0].value) and name not in call.spec.commands | _SCRIPT_NAMES:
        yield Runs(words, lenient=True)


def _is_clear(call: Call, parsed: Parsed, command: Sequence[Argument]) -> bool:
    before = call.arguments[: len(call.arguments) - len(command)]
    if any(MANY in argument.value or argument.value.startswith(NAME) for argument in before):
        return False
    if any(may_be_option(operand.value) for operand in parsed.operands[: call.spec.skip]):
        return False
    return all(call.spec.knows(name) or name[1:].isdigit() for name, _ in parsed.options)


def _leading_assignments(words: Sequence[Argument]) -> tuple[Sequence[Argument], list[Argument]]:
    count = next((at for at, word in enumerate(words) if "=" not in word.value), len(words))
    return words[:count], list(words[count:])


def env(call: Call) -> Iterator[Effect]:
    parsed = parse_options(call.arguments, call.spec, stop_at_operand=True)
    words = parsed.operands[1:] if parsed.operands and parsed.operands[0].value == "-" else parsed.operands
    for split in parsed.values("-S", "--split-string"):
        if len(parsed.options) > 1 or not re.fullmatch(r"\w[\w =./:,+-]*", split.value):
            yield _UNCLEAR
            return
        words = [*map(split.holding, split.value.split()), *words]
    environment, command = _leading_assignments(words)
    if not _is_clear(call, parsed, command):
        yield _UNCLEAR
    elif command:
        yield Wraps()
        folders = parsed.values(*call.spec.moves)
        yield Runs(command, directory=folders[-1].value if folders else "", environment=environment)


def xargs(call: Call) -> Iterator[Effect]:
    parsed = parse_options(call.arguments, call.spec, stop_at_operand=True)
    if not _is_clear(call, parsed, parsed.operands):
        yield _UNCLEAR
        return
    yield Wraps()
    command = parsed.operands or [call.head.holding("echo")]
    placeholders = [
        value.value if value else "{}" for name, value in parsed.options if name in ("-I", "-i", "--replace")
    ]
    if not all(placeholder and is_known(placeholder) for placeholder in placeholders):
        yield _UNCLEAR
        return
    found = [] if parsed.has("-a", "--arg-file", "-d", "--delimiter") else found_by(call.feeder)
    appends = not placeholders or parsed.has("-L", "-l", "-n", "--max-lines", "--max-args")
    for item in [path.value for path in found] or [ANY]:
        filled = command
        for placeholder in placeholders[-1:]:
            filled = [part.holding(part.value.replace(placeholder, item)) for part in command]
        if appends:
            filled = [*filled, Argument(item if found else MANY, command[-1].word, several=True)]
        yield Runs(filled, keeps_stdin=False)


def hyperfine(call: Call) -> Iterator[Effect]:
    parsed = parse_options(call.arguments, call.spec)
    yield from (Writes(path.value, own_job=True) for path in parsed.values(*call.spec.writes))
    yield from map(RunsScript, parsed.values(*call.spec.runs) + parsed.operands)


def shell(call: Call) -> Iterator[Effect]:
    arguments, letters, at = call.arguments, "", 0
    while at < len(arguments) and arguments[at].value.startswith(("-", "+")):
        flag = arguments[at].value
        at += 1
        if flag in ("-", "--"):
            break
        if flag in ("--version", "--help"):
            return
        names = [name.value for name in arguments[at : at + flag.count("o")]] if flag[1] != "-" else []
        if not _SHELL_FLAGS.fullmatch(flag) or not SHELL_OPTIONS.issuperset(names):
            yield Concern(Level.UNSEEN, "starts a shell with an option that changes what it runs")
            return
        at += len(names)
        if flag[0] == "+" and set(flag) & set("cns"):
            yield _UNCLEAR
        letters += flag[1:] if flag[0] == "-" and flag[1] != "-" else ""
    operands = arguments[at:]
    if call.program not in ("zsh", "ksh"):
        yield Wraps()
    if "i" in letters:
        level = Level.DOUBT if "c" in letters else Level.UNSEEN
        yield Concern(level, "starts an interactive shell, which reads its own start-up files")
    if "a" in letters:
        yield Concern(Level.DOUBT, "exports every variable that it sets")
    if "n" in letters and "c" not in letters:
        yield Runs([call.head.holding("cat"), *operands[:1]])
    elif "c" in letters and operands:
        yield RunsScript(operands[0], operands[2:], call.program == "bash")
    elif operands and "s" not in letters and operands[0].value != "/dev/stdin":
        yield RunsFile(operands[0], operands[1:])
    elif call.stdin:
        yield RunsScript(call.stdin, operands, call.program == "bash")
    else:
        yield Concern(Level.UNSEEN, "runs whatever its input holds; give the commands directly")
