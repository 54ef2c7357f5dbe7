"""Changes in words, and as the audit log holds them. Pure."""

import os
import re
from collections.abc import Callable, Sequence
from typing import Any

from bashward.checkpoints import git_state, git_undo
from bashward.checkpoints.values import Change, ChangeKind
from bashward.files.entries import (
    IN_GIT,
    NOT_KEPT,
    REASONS,
    Delta,
    format_paths,
    is_git_state,
    same,
    visible,
    with_reasons,
)

MAX_LOGGED = 1000
_UNDID = {ChangeKind.ADDED: "brought back", ChangeKind.MODIFIED: "restored", ChangeKind.DELETED: "removed"}
_RUN_BY_THE_HOST = re.compile(
    r"(?:^|/)(?:"
    # Hooks and CI
    r"\.(?:husky|githooks|circleci|buildkite|ci|devcontainer)/|\.(?:github|gitea|forgejo)/(?:workflows|actions)/"
    r"|(?:\.pre-commit-config|\.?lefthook|\.gitlab-ci|\.travis|\.drone|\.woodpecker|azure-pipelines"
    r"|bitbucket-pipelines|cloudbuild|Taskfile)\.ya?ml$"
    # Editors, shells and agents, as a folder is opened
    r"|\.(?:idea|cargo|yarn|mvn|claude)/|\.vscode/(?:tasks|launch|settings)\.json$"
    r"|(?:\.envrc|\.?mise\.toml|\.dir-locals\.el|\.exrc|\.nvim\.lua|\.mcp\.json|\.gitmodules|\.gitattributes"
    # Builds, installs and tests
    r"|Jenkinsfile|(?:GNUm|M|m)akefile|\.?[Jj]ustfile|Rakefile|Gemfile|Vagrantfile|CMakeLists\.txt|configure"
    r"|package\.json|\.npmrc|\.yarnrc(?:\.yml)?|\.pnpmfile\.cjs|build\.rs|build\.gradle(?:\.kts)?|gradlew|mvnw"
    r"|(?:setup|conftest|noxfile|sitecustomize)\.py|pyproject\.toml|tox\.ini|[^/]*\.pth)$"
    r")"
)
_RUN_BY_GIT = re.compile(r"/hooks/[^/.]+$")


def summary(changes: Sequence[Change], most: int = 5, *, undone: bool = False) -> str:
    """Such as "added a, b; deleted c"."""
    groups = ((kind, [each.path for each in changes if each.kind is kind]) for kind in ChangeKind)
    return "; ".join(
        f"{_UNDID[kind] if undone else kind} {format_paths(paths, most)}" for kind, paths in groups if paths
    )


def told_of_undo(delta: Delta) -> list[str]:
    """The notices for a model."""
    notices = []
    if changes := visible(delta):
        notices.append(
            f"the user took back changes to the workspace, which {summary(changes, 4, undone=True)}"
        )
    repositories = git_state.by_repository(delta).items()
    # A repository that came or went as a whole is already among the changed files.
    facts = [
        fact
        for name, each in repositories
        if git_state.FOLDER not in each
        for fact in git_undo.describe(name, each)
    ]
    return notices + ([f"the user took back changes in git: {format_paths(facts, 4)}"] if facts else [])


def lost_for_good(delta: Delta) -> str:
    """The changed files whose earlier content was not kept, with the reasons. A move loses nothing."""
    present = {after.ref for _, after in delta.values() if after}
    lost = {
        path: REASONS[before.omitted]
        for path, (before, after) in delta.items()
        if before and before.omitted in NOT_KEPT and before.ref not in present and not same(before, after)
    }
    return with_reasons(lost)


def host_may_run(delta: Delta) -> list[str]:
    """The new or changed files that the host may later run, outside the sandbox and unseen by the policy."""
    found = []
    for path, (before, after) in sorted(delta.items()):
        if not after or after.is_folder or is_git_state(path) or same(before, after):
            continue
        if after.role != IN_GIT:
            found += [path] if _RUN_BY_THE_HOST.search(path) else []
        elif _RUN_BY_GIT.search(path) or (before and path.endswith("/config")):
            found.append(path)
    return found


def told_of_risks(paths: Sequence[str]) -> str:
    return f"your machine or CI may later run these, outside the sandbox: {format_paths(paths)}"


def log_fields(delta: Delta, redact: Callable[[str], str]) -> dict[str, Any]:
    def fit(paths: list[str]) -> list[str]:
        texts = [os.fsencode(path).decode(errors="backslashreplace") for path in paths[:MAX_LOGGED]]
        return texts if redact(whole := "\n".join(texts)) == whole else [*map(redact, texts)]

    changes = visible(delta)
    paths = fit([change.path for change in changes])
    fields: dict[str, Any] = {
        "changes": [
            {"path": path, "kind": each.kind.value} for path, each in zip(paths, changes, strict=False)
        ]
    }
    if len(changes) > MAX_LOGGED:
        fields["more_changes"] = len(changes) - MAX_LOGGED
    if risky := host_may_run(delta):
        fields["host_may_run"] = fit(risky)
    return fields
