"""Files that the host may later run, outside any sandbox. The policy cannot see that coming. Pure."""

import json
import re

from bashward.files.entries import GIT, Delta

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


def host_may_run(delta: Delta) -> list[str]:
    """Those that were added or changed, git's hooks and config among them."""
    found = []
    for path, (before, after) in sorted(delta.items()):
        if after and after.omitted == GIT:
            old = json.loads(before.ref) if before and before.omitted == GIT else None
            for name, text in json.loads(after.ref).items():
                is_new_config = name == "config" and old is not None
                if (name.startswith("hooks/") or is_new_config) and text != (old or {}).get(name):
                    found.append(f"{path}/{name}")
        elif after and not after.is_folder and _RUN_BY_THE_HOST.search(path):
            found.append(path)
    return found
