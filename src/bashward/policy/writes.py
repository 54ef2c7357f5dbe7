"""Judges writes and removals by their paths."""

import os
import re
import shlex
from fnmatch import fnmatchcase

from bashward.policy.decision import Verdict
from bashward.policy.paths import HOME, assume_names, may_overlap, resolve, within
from bashward.policy.programs.effects import Links, Reaches
from bashward.policy.review import Review, Rulebook, Span, brief
from bashward.policy.scope import MAX_NAMES
from bashward.policy.values import ANY, INHERITED, MANY, NAME, Argument, is_known

PIPE = "/dev/fd/63"
"""What a process substitution expands to."""
_STREAMS = frozenset({"/dev/null", "/dev/stdout", "/dev/stderr", "/dev/tty", "/dev/fd/1", "/dev/fd/2", PIPE})
_MAX_PATH = 4096
_SUGGESTIBLE = re.compile(r"[\w./~+-]{1,80}")


def locate(review: Review, value: str, wary: bool = False) -> list[str] | None:
    """Unless `wary`, a preset that trusts values also trusts each `cd` to have worked."""
    scope = review.scope
    if len(value) > _MAX_PATH:
        return None
    directories = scope.expected if review.book.preset.trust_values and not wary else scope.directories
    review.budget.spend((len(directories) - 1) * (len(value) + 8))
    return resolve(value, directories, scope.value("HOME"))


def judge_write(review: Review, value: str, span: Span, by_program: bool = False) -> None:
    if value in _STREAMS or not value:
        return
    book, preset = review.book, review.book.preset
    paths = locate(review, value, wary=book.has_stops)
    if stopped_write(review, paths, span):
        return
    if paths is None and preset.trust_values:
        paths = locate(review, assume_names(value))
    if preset.allow_all or (paths is None and preset.trust_values and by_program and _is_relative(value)):
        review.report(span, Verdict.ALLOW, preset.label, "may write there")
    elif paths is None:
        _unknown_path(review, span, "writes to")
    else:
        for path in paths:
            if rule := write_rule(book, path):
                review.report(span, Verdict.ALLOW, rule, "may write there")
            else:
                shown = _shown(path, book.workspace)
                lift = f"> {shlex.quote(shown)}" if _SUGGESTIBLE.fullmatch(shown) else ""
                why = f"writes to {brief(shown)}, which no rule makes writable"
                review.report(span, Verdict.ASK, "default", why, lift)


def stopped_write(review: Review, paths: list[str] | None, span: Span) -> bool:
    """Apply the user's `> glob` rules of ask and deny."""
    workspace, stopped = review.book.workspace, False
    for verdict, rules in review.book.stops:
        for glob, rule in rules.writes:
            if any(glob.matches(path, workspace) for path in paths or ()):
                review.report(span, verdict, rule.label, f"matches the rule `{rule.label}`")
                stopped = True
            elif paths is None or any(
                not is_known(path) and glob.may_match(path, workspace) for path in paths
            ):
                review.report(span, Verdict.ASK, rule.label, f"could match `{rule.label}` at run time")
                stopped = True
    return stopped


def judge_removal(review: Review, target: Argument, recursive: bool, span: Span) -> None:
    book, preset, value = review.book, review.book.preset, target.value
    paths = locate(review, value, wary=recursive or review.book.has_stops)
    if not value or stopped_write(review, paths, span) or preset.allow_all:
        return
    if paths is None and not recursive and preset.trust_values and MANY not in value:
        paths = locate(review, assume_names(value).replace(NAME, "x"))
        if paths is None and _is_relative(value):
            return
    if paths is None or (recursive and target.fragile):
        _unknown_path(review, span, "removes")
        return
    for path in paths:
        # `rm -r link` removes only the link, unless a slash follows its name.
        entered = path if value.endswith(("/", "/.")) else os.path.dirname(path)
        if (recursive or NAME in path) and _is_behind_link(review, entered):
            review.report(span, Verdict.ASK, "default", "removes files through a link to the user's")
        elif not may_remove(book, path, recursive):
            what = "everything in " if recursive and is_known(path) else ""
            why = f"removes {what}{brief(_shown(path, book.workspace))}, which may hold work"
            review.report(span, Verdict.ASK, f"{preset.label}: removals", why)


def note_link(review: Review, link: Links) -> None:
    """Remember a link that leads from a private folder to the user's files."""
    book, targets = review.book, locate(review, link.target, wary=True)
    if not (targets and all(_stays_private(review, target) for target in targets)):
        for path in locate(review, link.path, wary=True) or ():
            if is_known(path) and _is_private(book, path) and len(review.scope.links) < MAX_NAMES:
                review.scope.links.add(path)


def is_confined(review: Review, reach: Reaches) -> bool:
    """Whether the call can destroy nothing of the user's."""
    book, around = review.book, review.book.surroundings
    named = [*map(review.scope.value, reach.variables)]
    if reach.role == "client":
        if not around.sealed or (reach.is_remote and around.has_proxy) or review.shares_a_socket:
            return False
        named = [value for value in named if "/" in value or not is_known(value)]  # The others name hosts.
    if reach.role != "server":  # A server cannot start without its variable, so the user has set it.
        named = [value for value in named if value != INHERITED]

    def is_safe(path: str) -> bool:
        if reach.role == "server" and review.exists_in_workspace(path) is False:
            return True
        return _stays_private(review, path) and not around.overlaps(
            path, around.readable if reach.role else ()
        )

    found = [locate(review, value, wary=True) for value in (*reach.paths, *named)]
    return bool(book.preset.scratch) and all(paths and all(map(is_safe, paths)) for paths in found)


def _stays_private(review: Review, path: str) -> bool:
    return _is_private(review.book, path) and not _is_behind_link(review, path)


def _is_behind_link(review: Review, path: str) -> bool:
    review.budget.spend(len(links := review.scope.links))
    return any(path.count("/") >= link.count("/") and may_overlap(path, link) for link in links)


def _is_private(book: Rulebook, path: str) -> bool:
    return (
        bool(book.preset.scratch)
        and book.surroundings.is_private(path, book.workspace)
        and not _is_neighbour(book, path)
    )


def _unknown_path(review: Review, span: Span, action: str) -> None:
    if not (review.provisional and review.book.preset.trust_values):
        review.report(span, Verdict.ASK, "default", f"{action} a path that is known only at run time")


def _is_relative(value: str) -> bool:
    return not value.startswith(("/", "~", "..")) or value.startswith(f"/{ANY}")


def write_rule(book: Rulebook, path: str) -> str:
    preset, workspace = book.preset, book.workspace
    if path in _STREAMS:
        return "built in: streams"
    for glob, rule in book.allow.writes:
        if glob.matches(path, workspace):
            return rule.label
    if _is_protected(book, path) or _is_neighbour(book, path):
        return ""
    if found := next((glob for glob in preset.write if glob.matches(path, workspace)), None):
        return f"{preset.label}: > {found.text}"
    return f"{preset.label}: a private folder" if _is_private(book, path) else ""


def _is_protected(book: Rulebook, path: str) -> bool:
    # A glob such as `.g*` could spell a protected name too.
    path = re.sub(f"/\\.(?:g|gi|git)?{NAME}[^/]*", "/.git", path)
    return any(glob.matches(path, book.workspace) for glob in book.preset.protect) and not any(
        glob.matches(path, book.workspace) for glob in book.preset.unprotect
    )


def _is_neighbour(book: Rulebook, path: str) -> bool:
    """Whether `path` lies beside a workspace such as /tmp/work/app. The rest of /tmp/work is no scratch."""
    if within(path, book.workspace):
        return False
    for scratch in book.preset.scratch:
        if within(book.workspace, scratch) and path != scratch:
            top = book.workspace[len(scratch) + 1 :].partition("/")[0]
            return within(path, f"{scratch}/{top}")
    return False


def may_remove(book: Rulebook, path: str, recursive: bool) -> bool:
    preset, workspace = book.preset, book.workspace
    if not write_rule(book, path):
        return False
    if not within(path, workspace):
        in_scratch = any(within(path, scratch) and path != scratch for scratch in preset.scratch)
        in_scratch = in_scratch and not book.surroundings.overlaps(path, book.surroundings.writable)
        # Emptying the whole home is more likely a slip than a plan, and takes what commands installed.
        in_scratch |= _is_private(book, path) and not book.surroundings.is_whole_folder(path)
        return (in_scratch or not recursive) and not may_overlap(path, workspace)
    names = path[len(workspace) :].strip("/").split("/")
    if not recursive and NAME not in path:
        return True
    if any(fnmatchcase(name, glob) for name in names for glob in preset.disposable):
        return True
    sweeps = names[-1].startswith(NAME) or NAME in "".join(names[:-1])
    return not recursive and not sweeps


def _shown(path: str, workspace: str) -> str:
    if within(path, workspace):
        return path[len(workspace) :].lstrip("/") or "."
    return path[1:] if within(path, HOME) else path
