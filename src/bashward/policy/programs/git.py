"""git: settings that name commands, subcommands that launch them, and checkouts that discard work."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from bashward.policy.paths import join_paths
from bashward.policy.programs.effects import (
    INERT_COMMANDS,
    UNSURE_OPTION,
    Call,
    Concern,
    Effect,
    Level,
    Reaches,
    Runs,
    RunsScript,
    Writes,
)
from bashward.policy.programs.files import table_effects
from bashward.policy.programs.options import Parsed, Spec, count_globals, parse_options, specs
from bashward.policy.values import ANY, NAME, Argument, is_known

_HARMLESS_SETTING = re.compile(
    r"(user|author|committer)\.(name|email)|(color|advice|i18n|log|status|grep|blame|column|format|gc|pack)\..*"
    r"|core\.(quotepath|autocrlf|eol|safecrlf|filemode|ignorecase|longpaths|abbrev|whitespace|symlinks"
    r"|sparsecheckout|commentchar|excludesfile)|(commit|tag)\.gpgsign|init\.defaultbranch|safe\.directory"
    r"|pull\.(rebase|ff)|push\.(default|autosetupremote)|fetch\.prune|rerere\.enabled|rebase\.auto\w+"
    r"|merge\.(ff|conflictstyle)|diff\.(renames|renamelimit|algorithm|noprefix|context|mnemonicprefix)"
    r"|protocol\.(version|file\.allow)|branch\.[^=]*\.(remote|merge|rebase)|http\.postbuffer"
    r"|commit\.(template|verbose)"
)
_COMMAND_SETTING = re.compile(
    r"core\.(pager|editor|sshcommand|askpass|fsmonitor|gitproxy)|sequence\.editor|pager\..*|diff\.external"
    r"|.*\.(cmd|command|textconv|driver|clean|smudge|process|program|helper|uploadpack|receivepack)"
)
_OPAQUE_SETTING = re.compile(r"(alias|include|includeif)\..*|help\.autocorrect|protocol\.(ext\.)?allow")
_FILE_NAME = re.compile(
    rf"\.\.?|\.{{0,2}}/.*|\..*|:.*|.*/|.*[*{NAME}].*|.*\.(?!x\Z)[A-Za-z]\w{{0,5}}|[A-Z]\w+file"
    r"|README|LICENSE|(src|lib|tests)(/.*)?"
)
_NO_SUCH_OPTIONS = frozenset({"status", "rev-parse", "ls-files", "ls-tree", "cat-file", "merge-base", "add"})
_DISCARDS = Concern(Level.RISK, "discards uncommitted changes", "git", unless_confined=True)
_DISCARDS_ONLY_FILES = frozenset({"reset", "checkout", "switch", "restore", "clean", "rm"})


def inspect(call: Call) -> Iterator[Effect]:
    count = count_globals([argument.value for argument in call.arguments], call.spec)
    own = parse_options(call.arguments[:count], Spec(valued=call.spec.global_valued)) if count else Parsed()
    if count:
        yield from _own_effects(own)
    if count == len(call.arguments):
        return
    subcommand, arguments = call.arguments[count].value, call.arguments[count + 1 :]
    spec = specs().get(f"git {subcommand}") or specs()["git *"]
    parsed = parse_options(arguments, spec)
    folder = join_paths(*(each.value for each in own.values("-C")))
    for effect in (*table_effects(parsed, spec), *_subcommand(subcommand, arguments, parsed)):
        if isinstance(effect, Writes) and own.has("-C"):
            yield replace(effect, path=join_paths(folder, effect.path))
        elif isinstance(effect, Runs | RunsScript) and own.has("-C"):
            yield replace(effect, directory=folder)
        elif effect is not UNSURE_OPTION or subcommand not in _NO_SUCH_OPTIONS:
            yield effect
    if not own.has("--git-dir", "--work-tree", "--config-env"):
        yield from _reach(subcommand, folder, [operand.value for operand in parsed.operands])


def _reach(name: str, folder: str, operands: list[str]) -> Iterator[Effect]:
    """Stashes and branches are never confined: a worktree in /tmp shares them with the user's repository."""
    if name in _DISCARDS_ONLY_FILES:
        yield Reaches((folder,), ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"))
    elif name == "worktree" and operands[:1] == ["remove"] and all(each[:1] in "/~" for each in operands[1:]):
        # Git matches a relative path against the end of every worktree's path.
        yield Reaches(tuple(operands[1:]))


def _own_effects(own: Parsed) -> Iterator[Effect]:
    for setting in own.values("-c"):
        yield from _assignment(setting)
    for setting in own.values("--config-env"):
        yield from _setting(setting.value.partition("=")[0], setting.holding(ANY))
    if own.values("--exec-path"):
        yield Concern(Level.UNSEEN, "takes git's own programs from another folder")


def _subcommand(name: str, arguments: Sequence[Argument], parsed: Parsed) -> Iterator[Effect]:
    first = parsed.operands[0].value if parsed.operands else ""
    if name == "config":
        operands = parsed.operands[1:] if first == "set" else parsed.operands
        reads = first in ("get", "list") or any(option.startswith("--get") for option, _ in parsed.options)
        if len(operands) > 1 and not reads:
            yield from _setting(operands[0].value, operands[1])
    elif name == "clone":
        for setting in parsed.values("-c", "--config"):
            yield from _assignment(setting)
    elif (name == "checkout" and _checks_out_files(arguments, parsed)) or (
        name == "restore" and (parsed.has("-W", "--worktree") or not parsed.has("-S", "--staged"))
    ):
        yield _DISCARDS
    elif name == "bisect" and first == "run":
        yield Runs(arguments[1:])
    elif name == "submodule" and first == "foreach":
        after = [argument.value for argument in arguments].index(first) + 1
        command = parse_options(arguments[after:], specs()["git *"], stop_at_operand=True).operands
        if command:
            yield RunsScript(command[0]) if len(command) == 1 else Runs(command)


def _checks_out_files(arguments: Sequence[Argument], parsed: Parsed) -> bool:
    if parsed.has("--ours", "--theirs"):
        return False
    if any(argument.value == "--" for argument in arguments[:-1]) or parsed.has("-p", "--patch"):
        return True
    if parsed.has("-b", "-B", "--orphan", "-t", "--track", "--detach"):
        return False
    return len(parsed.operands) > 1 or any(
        len(operand.value) > 255 or _FILE_NAME.fullmatch(operand.value) for operand in parsed.operands
    )


def _assignment(setting: Argument) -> Iterator[Effect]:
    key, _, value = setting.value.partition("=")
    return _setting(key, setting.holding(value))


def _setting(key: str, value: Argument) -> Iterator[Effect]:
    key = key.lower()
    if not is_known(key) or _OPAQUE_SETTING.fullmatch(key):
        yield Concern(Level.UNSEEN, "sets a git alias or the like, which hides what git will run")
    elif _COMMAND_SETTING.fullmatch(key):
        if value.value not in INERT_COMMANDS:
            yield Concern(Level.DOUBT, "names a program for git to launch")
            yield RunsScript(value.holding(value.value.removeprefix("!")))
    elif not _HARMLESS_SETTING.fullmatch(key):
        yield Concern(Level.RISK, "changes a git setting that is not known to be harmless", "git")
