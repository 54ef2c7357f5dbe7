"""What a command could destroy, and which files it plainly writes."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from bashward.policy.decision import Part, Verdict
from bashward.policy.paths import assume_names, join_paths, within
from bashward.policy.preset import load_preset
from bashward.policy.programs.effects import Call, Effect, Removes, Writes
from bashward.policy.programs.options import count_globals, parse_options, specs
from bashward.policy.review import MAX_QUOTED, Review, Span, brief
from bashward.policy.values import MARKER, Argument, is_known
from bashward.policy.writes import locate, may_remove, write_rule

_GIT_LOSSES = (" discards uncommitted changes", " deletes files that git cannot bring back")
_GIT_COMMANDS = ("restore", "checkout", "switch", "reset", "rm", "clean")
_LEAVES_FILES = frozenset(
    {"status", "diff", "log", "show", "branch", "tag", "fetch", "remote", "rev-parse", "ls-files", "grep"}
)
_STAGES = frozenset({"add", "commit", "mv", "rm", "reset", "restore", "stash", "clean"})
_KEEP_CONTENT = frozenset(
    {"touch", "mkdir", "rmdir", "mkfifo", "chmod", "chown", "chgrp", "fallocate", "zip"}
)
_MAKE_NO_LINKS = _KEEP_CONTENT | {"rm", "unlink", "mktemp"}
_INTO_A_FOLDER = frozenset({"cp", "mv", "ln", "install", "rsync"})
_IGNORE_RULES = re.compile(r"\.gitignore|info/exclude|excludesfile", re.IGNORECASE)
_PLAIN_GLOB = re.compile(r"[\w./+@,=-]*(?:\*(?!\*)[\w./+@,=-]*)+")
_THROUGH_A_NAME = re.compile(r"(?<![^/])(?!\.\.?/)[^/]+/\.\.(?![^/])")


@dataclass(frozen=True, slots=True)
class Removal:
    path: str
    """Absolute. All that lies in it goes too."""
    is_glob: bool = False
    """Its stars match as bash's do by default."""
    follows_link: bool = False


@dataclass(frozen=True, slots=True)
class GitDiscard:
    directory: str
    paths: tuple[str, ...]
    """Pathspecs. With none, it is the whole repository."""
    revisions: tuple[str, ...] = ()
    """Words that may name a commit whose files it writes."""
    untracked: bool = False
    ignored: bool = False
    staged: bool = False
    """It overwrites git's index too."""
    after_staging: bool = False
    """An earlier step may make a file tracked that is not yet, or the other way round."""
    after_new_rules: bool = False
    """An earlier step may change what is ignored."""


Loss = Removal | GitDiscard


@dataclass(frozen=True, slots=True)
class Target:
    """A path that a command names as one to write or remove."""

    path: str
    """Absolute. It may hold markers for what is known only at run time."""
    destroys: bool
    """Its present content will be lost."""
    recursive: bool = False
    follows_link: bool = True
    """If the path itself is a link, what that leads to is lost too."""
    after_script: bool = False
    """It is removed after a program that may have made links, of which the policy knows nothing."""


@dataclass(slots=True)
class Losses:
    """Filled in while a command is judged."""

    found: list[Loss] = field(default_factory=list)
    explained: set[Part] = field(default_factory=set)
    bounded: bool = True
    targets: list[Target] = field(default_factory=list)
    _moves: list[tuple[str, str]] = field(default_factory=list)
    """For each earlier `mv`, the old path and a possible new one."""
    _has_staged: bool = False
    _has_checked_out: bool = False
    _has_run_script: bool = False

    def note(self, review: Review, call: Call, effects: Sequence[Effect], span: Span) -> None:
        """After a program's call has been judged."""
        self._note_targets(review, call, effects)
        only_reads = load_preset("read-only").allow.for_program(call.program)
        self._has_run_script |= not (only_reads or call.program in _MAKE_NO_LINKS)
        quoted = f"`{brief(review.text[span[0] : min(span[1], span[0] + MAX_QUOTED + 1)])}` "
        review.budget.spend(len(review.findings))
        parts = [part for part, _ in review.findings.values() if part.verdict is Verdict.ASK]
        parts = [part for part in parts if part.reason.startswith(quoted)]
        if call.program in ("find", "fd"):
            self.bounded &= not any(
                each.value in ("-L", "-H", "-follow", "--follow") for each in call.arguments
            )
        if removals := [part for part in parts if part.rule == f"{review.book.preset.label}: removals"]:
            self.explained.update(removals)
            for effect in effects:
                if isinstance(effect, Removes):
                    self._removal(review, call, effect.target, effect.recursive)
        elif call.program == "git":
            if discards := [part for part in parts if part.reason.removeprefix(quoted[:-1]) in _GIT_LOSSES]:
                self.explained.update(discards)
                self._git(review, call)
            else:
                words = [argument.value for argument in call.arguments]
                name = "".join(words[count_globals(words, call.spec) :][:1])
                self._has_staged |= name not in _LEAVES_FILES
                self._has_checked_out |= name not in _LEAVES_FILES | _STAGES
        elif call.program in ("mv", "ln"):
            # A later removal may reach what is moved or linked here.
            parsed = parse_options(call.arguments, call.spec)
            for operand in (
                parsed.operands if parsed.has("-t", "--target-directory") else parsed.operands[:-1]
            ):
                self._removal(review, call, operand, None)

    def note_target(
        self, review: Review, value: str, *, destroys: bool, recursive: bool = False, removes: bool = False
    ) -> None:
        paths = _places(review, value)
        # What is lost may have had another name when the call began.
        for source, end in reversed(self._moves) if destroys else ():
            review.budget.spend(len(paths))
            earlier = [source + path[len(end) :] for path in paths if within(path, end)]
            earlier += [source for path in paths if recursive and within(end, path)]
            paths = [*dict.fromkeys(paths + earlier)]
        follows_link, after_script = (
            not removes or value.endswith(("/", "/.")),
            removes and self._has_run_script,
        )
        self.targets += [Target(path, destroys, recursive, follows_link, after_script) for path in paths]

    def _note_targets(self, review: Review, call: Call, effects: Sequence[Effect]) -> None:
        parsed = parse_options(call.arguments, call.spec)
        keeps = call.program in _KEEP_CONTENT or (call.program == "tee" and parsed.has("-a", "--append"))
        sources, folders = [], []
        if call.program in _INTO_A_FOLDER and parsed.operands:
            folders = [each.value for each in parsed.values("-t", "--target-directory")]
            sources = [each.value for each in (parsed.operands if folders else parsed.operands[:-1])]
            folders = folders or [parsed.operands[-1].value]
            for source in sources:
                inside = f"{folders[0]}/{posixpath.basename(source.rstrip('/'))}"
                self.note_target(review, inside, destroys=True)
        # What is moved within the workspace can be moved back.
        ends = locate(review, folders[0], wary=True) if sources else ()
        leaves = not ends or not all(within(end, review.book.workspace) for end in ends)
        for effect in effects:
            if isinstance(effect, Removes):
                self.note_target(
                    review, effect.target.value, destroys=True, recursive=effect.recursive, removes=True
                )
            elif isinstance(effect, Writes) and effect.path in sources:
                self.note_target(review, effect.path, destroys=leaves, recursive=True)
            elif isinstance(effect, Writes) and effect.path in folders:
                # It may be a folder that an earlier step moved something into, which stays.
                self.targets += [Target(path, True) for path in _places(review, effect.path)]
            elif isinstance(effect, Writes):
                self.note_target(review, effect.path, destroys=not keeps)
        for source in sources if call.program == "mv" else ():
            name = posixpath.basename(source.rstrip("/"))
            for start in _places(review, source):
                self._moves += [(start, path) for end in ends or () for path in (end, f"{end}/{name}")]

    def _removal(self, review: Review, call: Call, target: Argument, recursive: bool | None) -> None:
        book, value = review.book, target.value
        paths = locate(review, value, wary=True)
        if paths is None or _THROUGH_A_NAME.search(value):
            self.bounded = False
            return
        spelled = review.text[target.word.start : target.word.end]
        is_glob = bool(_PLAIN_GLOB.fullmatch(spelled)) and MARKER.sub("*", value) == spelled
        for path in paths:
            if recursive is not None and may_remove(book, path, recursive):
                continue
            self.bounded &= bool(write_rule(book, path))
            if is_glob:
                path = MARKER.sub("*", path)
            elif not is_known(path):
                path = posixpath.dirname(MARKER.split(path)[0])
            self.found.append(Removal(path, is_glob, value.endswith(("/", "/.")) or recursive is None))

    def _git(self, review: Review, call: Call) -> None:
        count = count_globals([argument.value for argument in call.arguments], call.spec)
        own = parse_options(call.arguments[:count], replace(call.spec, valued=call.spec.global_valued))
        name, arguments = call.arguments[count].value, call.arguments[count + 1 :]
        parsed = parse_options(arguments, specs().get(f"git {name}") or specs()["git *"])
        place = join_paths(*(folder.value for folder in own.values("-C")))
        directories = locate(review, place, wary=True) or ()
        words = [argument.value for argument in arguments]
        operands = [operand.value for operand in parsed.operands]
        paths = words[words.index("--") + 1 :] if "--" in words else []
        if name in ("restore", "rm", "clean"):
            # `git clean -e PATTERN` takes a value, which would narrow the paths by mistake.
            paths = [] if parsed.has("-e", "--exclude") else operands
            revisions = [source.value for source in parsed.values("-s", "--source")]
        else:
            revisions = operands[: len(operands) - len(paths)]
        self.bounded &= (
            name in _GIT_COMMANDS
            and all(option in ("-C", "-P", "--no-pager") for option, _ in own.options)
            and not any(word.startswith("--recurse") for word in words)
            and bool(directories)
            and all(map(is_known, (*directories, *revisions)))
        )
        if not all(map(is_known, paths)) or any(word.startswith("--pathspec") for word in words):
            paths = []
        is_clean = name == "clean"
        staged = name in ("reset", "switch", "rm") or parsed.has("-S", "--staged", "-f", "--force")
        for directory in directories:
            self.found.append(
                GitDiscard(
                    directory,
                    tuple(paths or (["."] if is_clean and not operands else [])),
                    tuple("@{-1}" if revision == "-" else revision for revision in revisions),
                    untracked=is_clean and not parsed.has("-X"),
                    ignored=is_clean and (parsed.has("-x", "-X", "-e", "--exclude") or parsed.unsure),
                    staged=not is_clean and (staged or (name == "checkout" and bool(revisions))),
                    after_staging=self._has_staged,
                    after_new_rules=self._has_checked_out or bool(_IGNORE_RULES.search(review.text)),
                )
            )


def _places(review: Review, value: str) -> list[str]:
    paths = locate(review, value, wary=True) or locate(review, assume_names(value), wary=True)
    return [*paths] if paths and value else []
