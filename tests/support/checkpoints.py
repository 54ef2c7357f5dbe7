"""Tools with checkpoints on, and exact pictures of a tree that owe nothing to the code under test."""

import os
import stat
import subprocess

from bashward import BashTool, Config
from tests.support.container import merged

_PICTURE = r"""
shopt -s dotglob nullglob
show() {
    local each files=() links=() all=("$1"/*)
    ((${#all[@]})) || return 0
    stat --printf '%f %n\0' -- "${all[@]}"
    for each in "${all[@]}"; do
        if [[ -L $each ]]; then printf '%s -> ' "$each" && readlink -z -- "$each"
        elif [[ -d $each ]]; then show "$each"
        elif [[ -f $each ]]; then files+=("$each"); fi
    done
    ((${#files[@]} == 0)) || sha256sum -z -- "${files[@]}"
}
show .
"""


def settings(*layers, **sections):
    """The default policy, under which what can be undone runs unasked."""
    found = {"policy": {"allow_undoable": True}}
    for layer in (*layers, sections):
        found = {**found, **{name: {**found.get(name, {}), **keys} for name, keys in layer.items()}}
    return Config(**found)


def open_tool(workspace, backend=None, **sections):
    """Checkpoints on, and a policy that allows everything."""
    return BashTool(workspace, config=settings(merged(backend or {}, {}), sections))


def ran(tool, command):
    result = tool.run(command)
    assert result.exit_code == 0, result.content
    return result


def listed(changes):
    return {change.path: change.kind.value for change in changes}


def picture_inside(tool):
    seen = tool.run_process(["bash", "-c", _PICTURE])
    assert (seen.exit_code, seen.stderr) == (0, b"")
    return sorted(seen.stdout.split(b"\0"))


def picture(top, skip=(".git",)):
    found = {}
    for folder, folders, files in os.walk(top):
        folders[:] = [name for name in folders if name not in skip]
        for name in folders + files:
            mode = os.lstat(path := os.path.join(folder, name)).st_mode
            content = os.readlink(path) if stat.S_ISLNK(mode) else None
            if stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    content = file.read()
            found[os.path.relpath(path, top)] = oct(mode), content
    return found


def write(top, files):
    for name, content in files.items():
        (path := top / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def git(top, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "safe.directory=*"]
    argv = ["git", *identity, "-C", top, *arguments]
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout.strip()


def repository(top, files):
    write(top, files)
    git(top, "init", "-q", "-b", "main")
    git(top, "add", ".")
    git(top, "commit", "-qm", "first")
