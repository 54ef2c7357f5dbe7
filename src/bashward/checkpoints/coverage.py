"""Whether the checkpoint holds all that a command could destroy."""

import glob
import os
import posixpath
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from bashward.checkpoints.index import Index
from bashward.errors import SandboxError
from bashward.files.entries import NOT_KEPT, REASONS, TOP, Entry, is_cache, join, parents
from bashward.policy.losses import GitDiscard, Loss, Removal, Target
from bashward.policy.paths import HOME, within
from bashward.policy.values import MARKER, is_known
from bashward.sandbox import Sandbox

Gaps = dict[str, str]
"""Each path that is not covered, and why."""

_MAX_ANSWER = 16 << 20
_SECONDS = 30
_ANY_FOLDERS = "\0"
"""In a target's path, this stands for any number of folders."""
_STAGED = "its staged version is only in git's index"
_NEW_LINK = "; an earlier program of this call may make a link to it, so remove in a call of its own"
_OUTSIDE = "outside the workspace"
# Whether each path on stdin exists, and then where each leads.
_RESOLVE = r"""
mapfile -d '' paths
for path in "${paths[@]}"; do [[ -e $path ]] && printf 'yes\0' || printf '\0'; done
PATH=/usr/bin:/bin:$PATH realpath -mz -- "${paths[@]}" 2>/dev/null
"""
# The folder, then revisions, "--" and pathspecs. The variables come first, on stdin.
_ASK_GIT = r"""
while IFS= read -r -d '' setting; do export -- "$setting"; done
git() { command git --no-optional-locks -c core.fsmonitor=false "$@"; }
cd -- "$1" && shift && top=$(git rev-parse --show-toplevel) && printf '%s\0' "$top" || exit
revisions=()
while [[ $1 != -- ]]; do revisions+=("$1") && shift; done
git status --porcelain -z --no-renames --untracked-files=normal --ignored=matching "$@" || exit
printf '\0'
for revision in "${revisions[@]}"; do
    tree=$(git rev-parse -q --verify "$revision^{tree}" ||
        git for-each-ref --count=1 --format='%(tree)' "refs/remotes/*/$revision")
    [[ -z $tree ]] || git diff-index --name-only -z "$tree" "$@" || exit
done
printf '\0'
git ls-files -z -v --full-name "$@" | while IFS= read -r -d '' file; do
    [[ $file == H* ]] || printf '%s\0' "${file:2}"
done
"""


async def at_risk(
    losses: Sequence[Loss], sandbox: Sandbox, environment: dict[str, str]
) -> tuple[list[Removal], Gaps]:
    """The losses as removed paths, asking git what it would discard. Also the gaps that this finds."""
    removals = [loss for loss in losses if isinstance(loss, Removal)]
    gaps: Gaps = {}
    settings = b"".join(os.fsencode(f"{name}={value}\0") for name, value in environment.items())
    for loss in dict.fromkeys(loss for loss in losses if isinstance(loss, GitDiscard)):
        argv = [
            "bash",
            "--norc",
            "-c",
            f"{{ {_ASK_GIT}}} 2>/dev/null",
            "git",
            loss.directory,
            *loss.revisions,
        ]
        try:
            status, printed = await sandbox.execute(
                [*argv, "--", *loss.paths], settings, max_output=_MAX_ANSWER, timeout=_SECONDS
            )
        except SandboxError:
            status, printed = 1, b""
        if status or len(printed) >= _MAX_ANSWER:
            gaps[loss.directory] = "git did not say what has changed there"
            continue
        top, *fields = os.fsdecode(printed).split("\0")
        lines = fields[: fields.index("")]
        is_clean = loss.untracked or loss.ignored
        # Git says how things are now, but `git reset --hard && git clean -fd` cleans by the old rules.
        earlier = [each.path for each in removals] + [f"/{line[3:]}" for line in lines if loss.after_staging]
        new_rules = loss.after_new_rules or any(path.endswith("/.gitignore") for path in earlier)
        takes = {"??": loss.untracked or loss.after_staging, "!!": loss.ignored or (is_clean and new_rules)}
        for line in lines:
            state, path = line[:2], posixpath.normpath(f"{top}/{line[3:]}")
            if takes.get(state, not is_clean or loss.after_staging):
                removals.append(Removal(path))
                if loss.staged and state[0] in "MAT" and state[1] in "MTD" and state != "AA":
                    gaps[posixpath.relpath(path, sandbox.workspace)] = _STAGED
        if not is_clean:
            # Those that differ from a named commit, and those that git was told not to look at.
            removals += [Removal(f"{top}/{path}") for path in fields[fields.index("") :] if path]
    return removals, gaps


def find_gaps(removals: Iterable[Removal], index: Index, workspace: str) -> Gaps:
    """What the removals cover and the store lacks."""
    gaps: Gaps = {}
    for removal in removals:
        path = posixpath.relpath(removal.path, workspace)
        if path == ".." or path.startswith("../"):
            gaps[removal.path] = _OUTSIDE
        elif path == TOP:
            gaps |= _omitted(index.below(""))
        else:
            for each in _expand(path, index) if removal.is_glob else [path]:
                gaps |= _check(each, index, removal.follows_link)
    return gaps


async def following_links(targets: Sequence[Target], sandbox: Sandbox, home: str) -> list[Target]:
    """The targets, and where their links lead now. Only the sandbox can tell, since one may lie in /tmp.

    An earlier script of the call may make a link under a name that is still free, and that may lead anywhere.
    """
    starts = [_known_start(target) for target in targets]
    spelled = (home + start.removeprefix(HOME) if within(start, HOME) else start for start in starts)
    status, printed = await sandbox.execute(
        ["bash", "--norc", "-pc", _RESOLVE],
        b"".join(os.fsencode(f"{each}\0") for each in spelled),
        max_output=_MAX_ANSWER,
        timeout=_SECONDS,
    )
    fields = os.fsdecode(printed).split("\0")[:-1]
    if status or len(fields) != 2 * len(targets):
        raise SandboxError("the sandbox did not say where its links lead")
    found = [*targets]
    for target, start, exists, end in zip(targets, starts, fields, fields[len(targets) :], strict=False):
        rest = target.path.removeprefix(start.rstrip("/"))
        found.append(replace(target, path=end.rstrip("/") + rest or "/"))
        if target.after_script and not exists:
            found.append(replace(target, path=sandbox.workspace.rstrip("/") + _ANY_FOLDERS + rest))
    return [*dict.fromkeys(found)]


def not_kept(targets: Sequence[Target], index: Index, workspace: str) -> Gaps:
    """The files among the targets whose content the store lacks, though they may be the only copy."""
    gaps: Gaps = {}
    for target in targets:
        start = _known_start(replace(target, follows_link=True)).partition(_ANY_FOLDERS)[0]
        path = "" if within(workspace, start) else posixpath.relpath(start, workspace)
        inside = index.below(path) if target.recursive or start != target.path else []
        is_target, doubt = covers([target], workspace), _NEW_LINK if _ANY_FOLDERS in target.path else ""
        for each, entry in ((path, index.get(path)), *inside):
            if entry and entry.omitted in NOT_KEPT and is_target(each):
                gaps.setdefault(each, REASONS[entry.omitted] + doubt)
    return gaps


def existing(targets: Sequence[Target], sandbox: Sandbox) -> set[str]:
    """The paths in the workspace that the targets name. For a workspace on the host."""
    found: set[str] = set()
    workspace, on_host = sandbox.workspace, sandbox.spec.workspace
    for target in targets:
        if within(target.path, workspace) and _ANY_FOLDERS not in target.path:
            pattern = "*".join(map(glob.escape, MARKER.split(posixpath.relpath(target.path, workspace))))
            is_lost = os.path.lexists if target.recursive else os.path.isfile
            matches = glob.iglob(pattern, root_dir=on_host, include_hidden=True)
            found.update(path for path in matches if is_lost(on_host / path))
    return found


def covers(targets: Sequence[Target], workspace: str) -> Callable[[str], bool]:
    """A test of whether a path, relative to the workspace, is one of the targets."""
    spelled = [_as_pattern(each.path) + ("(?:/.*)?" if each.recursive else "") for each in targets]
    pattern = re.compile("|".join(spelled) or "(?!)", re.DOTALL)
    return lambda path: bool(pattern.fullmatch(f"{workspace.rstrip('/')}/{path}"))


def _known_start(target: Target) -> str:
    """The longest start of the target's path that is known before the call, and whose links are followed."""
    if is_known(target.path) and target.follows_link:
        return target.path
    return posixpath.dirname(MARKER.split(target.path)[0])


def _as_pattern(path: str) -> str:
    """A regular expression in which each part that is known only at run time matches as a star does."""
    return "[^/]*".join(map(re.escape, MARKER.split(path.rstrip("/")))).replace(_ANY_FOLDERS, "(?:/.*)?")


def _check(path: str, index: Index, follows_link: bool) -> Gaps:
    for each in (*reversed([*parents(path)]), path):
        if (entry := index.get(each)) is None:
            return {}
        if entry.omitted:
            return {each: REASONS[entry.omitted]}
        if stat.S_ISLNK(entry.mode) and (each != path or follows_link):
            return {each: "a link, which may lead anywhere"}
    return _omitted(index.below(path))


def _omitted(entries: Iterable[tuple[str, Entry]]) -> Gaps:
    return {path: REASONS[entry.omitted] for path, entry in entries if entry.omitted and not is_cache(path)}


def _expand(pattern: str, index: Index, folder: str = "") -> Iterator[str]:
    """The paths that a glob matches. Behind a link or an omitted folder, the rest stays unexpanded.

    Any script can set `dotglob` or `nocaseglob`, so both are taken to be on.
    """
    first, _, rest = pattern.partition("/")
    for name, entry in index.entries(folder).items():
        if name == TOP or not fnmatchcase(name.lower(), first.lower().replace("[", "[[]")):
            continue
        if not rest:
            yield join(folder, name)
        elif entry.is_folder:
            yield from _expand(rest, index, join(folder, name))
        elif entry.is_closed_folder or stat.S_ISLNK(entry.mode):
            yield f"{join(folder, name)}/{rest}"
