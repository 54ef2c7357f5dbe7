"""Random everyday git commands, and how to tell what they left."""

import random
import subprocess

# With these, the same commands make the same commits.
SAME = """export GIT_{AUTHOR,COMMITTER}_{NAME=t,EMAIL=t@example.com,DATE='2020-01-01T00:00:00Z'}
export GIT_EDITOR=true GIT_MERGE_AUTOEDIT=no LC_ALL=C
export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=protocol.file.allow GIT_CONFIG_VALUE_0=always
"""
SETUP = """git init -qb main; printf '.wt\\n.remote\\n.env\\n' >.git/info/exclude
mkdir d .githooks; echo 0 | tee f d/g .githooks/h
git add -A; git commit -qm zero; git config core.hooksPath .githooks
git config gc.reflogExpire never; git config gc.reflogExpireUnreachable never; echo A=1 >.env
git clone -q --bare . .remote; git remote add origin ./.remote; git fetch -q"""
COMMANDS = [
    *["echo {n} >>{file}; git add -A; git commit -qm {n}"] * 5,
    *["git checkout -q {branch}", "git checkout -qb {branch}"] * 2,
    *["git merge -q {branch}", "git rebase -q {branch}"] * 2,
    "echo {n} >{file}", "echo {n} >{file}; git add {file}", "git rm -q {file}", "git mv {file} {file}{n}",
    "git commit -qa --amend -m {n}", "git reset -q --hard HEAD~", "git reset -q HEAD~", "git revert -n HEAD",
    "git cherry-pick {branch}", "git add -A; git rebase --continue", "git rebase --abort",
    "git merge --abort",
    "git stash -qu", "git stash pop -q", "git stash drop -q", "git clean -qfd", "git checkout -q --detach",
    "git branch -qD {branch}", "git branch -m {branch}", "git tag -f t{digit}", "git tag -am x t{digit}",
    "git tag -d t{digit}", "git notes add -fm {n}", "git pack-refs --all", "git gc -q --prune=now",
    "git push -qfu origin HEAD", "git pull -q --rebase", "git fetch -qp", "git push -qd origin {branch}",
    "git checkout -q --track origin/{branch}", "git branch --unset-upstream", "git config user.name u{n}",
    "git remote add r{digit} ./.remote", "git remote rename r{digit} s{digit}", "git remote remove r{digit}",
    "git worktree add -q .wt/w{digit}", "git worktree remove -f .wt/w{digit}", "git worktree prune",
    "git worktree move .wt/w{digit} .wt/m{digit}", "git -C .wt/w{digit} commit -q --allow-empty -m {n}",
    "git sparse-checkout set d", "git sparse-checkout disable", "git bisect start HEAD HEAD~3",
    "git bisect reset",
    "git submodule -q add $PWD/.remote sub{digit}", "git submodule -q deinit -f --all",
    "git submodule -q update --init",
]  # fmt: skip
# What was dropped is kept under refs of ours.
STATE = """git for-each-ref | grep -v refs/bashward/; cat .git/HEAD; git ls-files -st; git status
git config --local -l | sort
git worktree list --porcelain | sort; git reflog --all | sort; git submodule status; git fsck --no-dangling
find . -name .git -prune -o -name .remote -prune -o -type f -print0 | sort -z | xargs -0 tail -n+1"""


def plainly(folder, script):
    done = subprocess.run(["bash", "-c", SAME + script], cwd=folder, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def draw(seed, count):
    """Commands, and for each whether the user runs it on the host between two calls."""
    chance = random.Random(seed)
    return [
        (
            chance.choice(COMMANDS).format(
                n=n,
                digit=chance.randrange(2),
                file=chance.choice(["f", "d/g", ".githooks/h"]),
                branch=chance.choice(["main", "x", "x/y", "z"]),
            ),
            chance.random() < 0.25,
        )
        for n in range(count)
    ]
