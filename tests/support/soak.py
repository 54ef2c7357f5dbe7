"""The steps of the soak: what one shell is asked, and what it must answer."""

import asyncio
import collections
import re
import subprocess
import traceback

import pytest

from bashward import AsyncTextEditorTool, Status

STEP_SECONDS = 300
MOST_FAILURES = 5
STUCK = ["sleep 600", "while :; do :; done", "sleep 600 | cat", "(sleep 600; echo late) & wait"]
ENDINGS = {"exit 3": 3, "set -e; (exit 4)": 4, "fi": 2, ': "${nope:?}"': 1, "no_such_program || exit": 127}
NEW_REPOSITORY = """git init -qb main; git config user.name t; git config user.email t@example.com
echo >.tracked; git add .tracked; git commit -qm first"""
WRECKINGS = ["rm -rf .git", "find .git -type f -exec sed -i s/a/b/ {} +", "git gc -q --prune=now"]
ASKED = "truncate -s +1 /tmp/asked"


class Session:
    """Drives one shell, and knows what each answer must be. `count` lives in the shell and here."""

    def __init__(self, make_tool, rng, name, servers):
        self.make_tool, self.rng, self.name, self.servers = make_tool, rng, name, servers
        self.bash = make_tool()
        self.count = self.calls = self.jobs = 0
        self.steps = collections.Counter()

    async def run(self, text, **options):
        """The result, with the rest of its output after the line that proves it to be this call's own."""
        self.calls += 1
        self.count += 1
        first = f"{self.name} {self.calls} {self.count}\n"
        result = await self.bash.run(f"echo {self.name} {self.calls} $((++count))\n{text}", **options)
        assert result.output.startswith(first), (text, result)
        assert "background jobs printed" not in result.content
        return result, result.output.removeprefix(first)

    async def ordinary(self):
        word = "".join(self.rng.choices('ab é世\t!$\\"', k=self.rng.randrange(200)))
        number = self.rng.randrange(1, 250)
        text, output, status = self.rng.choice(
            [
                (f"printf %s '{word}'", word, 0),
                (f"cat <<'E' >&2\n{word}\nE", f"{word}\n", 0),
                (f"seq {number} | tail -n 1; (exit {number})", f"{number}\n", number),
                (f"f() {{ return {number}; }}; f", "", number),
                ("exec >/dev/null; echo hidden", "", 0),
                ("sleep 0.001 & wait", "", 0),
            ]
        )
        result, rest = await self.run(text)
        assert (rest, result.exit_code, result.status) == (output, status, Status.EXITED), text

    async def flood(self):
        last = self.rng.randrange(20_000, 200_000)
        result, rest = await self.run(f"seq {last}")
        assert (rest[:4], rest.split()[-1], result.exit_code) == ("1\n2\n", str(last), 0)
        assert len(result.content) <= 30_000

    async def early_ending(self):
        text = self.rng.choice(list(ENDINGS))
        result, rest = await self.run(f"{text}\necho never")
        assert (result.exit_code, "never" in rest) == (ENDINGS[text], False), result

    async def refusal(self):
        self.calls += 1
        assert (await self.bash.run("count=0; shred nothing")).status is Status.REFUSED

    async def timeout(self):
        """So short that it strikes at every stage of a call, even before the text begins."""
        self.calls += 1
        text = f"echo {self.name}; {self.rng.choice(STUCK)}; count=-1"
        result = await self.bash.run(text, timeout=self.rng.uniform(0.0001, 0.02))
        if self.bash.config.limits.on_timeout == "kill":
            assert (result.status, result.output in ("", f"{self.name}\n")) == (Status.TIMED_OUT, True), (
                result
            )
            return
        self.jobs += 1
        assert (result.status, f"as job {self.jobs}:" in result.content) == (Status.RUNNING, True), result
        _, rest = await self.run(f"job kill {self.jobs}; job output {self.jobs}")
        assert result.output + rest in ("", f"{self.name}\n"), result

    async def cancellation(self):
        self.calls += 1
        call = asyncio.create_task(self.bash.run(f"{self.rng.choice(STUCK)}; count=-1"))
        await asyncio.sleep(self.rng.choice([0, 0.0005, 0.002, 0.02]) * self.rng.random())
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call

    async def restart(self):
        await self.run(self.rng.choice(["(setsid sleep 600 &)", "job start --terminal sleep 600"]))
        self.calls += 1
        assert not (await self.bash.restart()).is_error
        self.count = self.jobs = 0

    async def killed_shell(self):
        result, _ = await self.run("kill -9 $$")
        assert (result.status, result.exit_code) == (Status.SHELL_LOST, 137)
        self.count -= 1  # the new shell has the state from before that call

    async def full_disk(self):
        """The disk limit, or the folder in which the shell itself saves its state."""
        place = self.rng.choice(["/tmp", "/dev/shm"])
        text = f"for n in {{1..99}}; do head -c 3M /dev/zero >{place}/fill$n || break; done; sleep 0.05"
        result, _ = await self.run(text)
        assert re.search("disk limit|No space left", result.content), result
        assert (await self.run(f"rm {place}/fill*"))[0].exit_code == 0

    async def job(self):
        status = self.rng.randrange(3)
        self.jobs += 1
        text = f"job start 'echo $count; exit {status}' >/dev/null; job wait {self.jobs}"
        result, rest = await self.run(text)
        assert (rest, result.exit_code) == (f"{self.count}\n", status), result
        assert f"job {self.jobs} ended with exit code {status}" in result.content

    async def terminal(self):
        self.jobs += 1
        job, ending = self.jobs, self.rng.choice(["send {} --key ctrl-c", "send {} --key ctrl-d", "kill {}"])
        await self.run("job start --terminal 'exec tr a b'")
        result, rest = await self.run(f"job send {job} a{job} --for b{job}")
        assert (rest.split(), result.exit_code) == ([f"a{job}", f"b{job}"], 0), result
        result, _ = await self.run(f"job {ending.format(job)}; job wait {job}")
        assert re.search(rf"job {job} (ended|was killed)", result.content), result

    async def edit(self, command, **fields):
        self.calls += 1
        return await AsyncTextEditorTool(self.bash).execute({"command": command, "path": "edited", **fields})

    async def editing(self):
        """A cancelled edit is either made or not."""
        old, new = f"old {self.name} {self.calls}", f"new {self.name} {self.calls}"
        result = await self.edit("create", file_text=f"{old}\n")
        assert not result.is_error, result
        change = asyncio.create_task(self.edit("str_replace", old_str=old, new_str=new))
        if self.rng.random() < 0.3:
            await asyncio.sleep(self.rng.random() * 0.005)
            change.cancel()
        await asyncio.wait([change])
        assert change.cancelled() or not change.result().is_error, change
        _, rest = await self.run("cat edited; compgen -G '.bashward-*'")
        assert rest == f"{new}\n" or (change.cancelled() and rest == f"{old}\n"), rest
        assert rest.strip() in (await self.edit("view")).content
        await self.run("rm edited")

    async def undo(self):
        word = f"{self.name}-{self.calls}"
        await self.run(f"echo {word} >kept; echo {word} >gone")
        result, _ = await self.run("echo more >>kept; rm gone; echo new >added")
        changes = {change.path: change.kind for change in result.changes}
        assert changes == {"kept": "modified", "gone": "deleted", "added": "added"}, result
        assert {change.path for change in await self.bash.undo()} == set(changes)
        _, rest = await self.run("cat kept gone; ls; rm kept gone")
        assert rest.split() == [word, word, "gone", "kept"]

    async def fork(self):
        await self.run("echo $count >forked")
        async with await self.bash.fork() as copy:
            self.calls += 1
            result = await copy.run("echo $count; cat forked; count=-1; echo changed >forked")
        assert result.output == f"{self.count}\n" * 2, result
        _, rest = await self.run("cat forked; rm forked")
        assert rest == f"{self.count - 1}\n"

    async def proxy(self):
        allowed, unlisted = self.servers
        word = f"{self.name}-{self.calls}"
        tunnel = self.rng.choice(["", "--proxytunnel"])
        result, rest = await self.run(f"curl -qsS {tunnel} -d {word} http://{allowed.host}/")
        assert (rest, result.exit_code) == (word, 0), result
        allowed.seen.clear()
        result, _ = await self.run(f"curl -qfs {tunnel} http://{unlisted.host}/hello")
        assert (result.exit_code != 0, unlisted.host in result.content) == (True, True), result
        assert not unlisted.seen

    async def cut_connection(self):
        """The server never answers, and the client is killed."""
        self.calls += 1
        call = asyncio.create_task(self.bash.run(f"curl -qs http://{self.servers[0].host}/silent; count=-1"))
        await asyncio.sleep(self.rng.random() * 0.05)
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call

    def users_git(self, *words):
        return subprocess.check_output(["git", "-C", self.bash.workspace, *words], text=True).strip()

    async def commit(self):
        word = f"{self.name}-{self.calls}"
        result, rest = await self.run(f"echo {word} >.tracked; git commit -qam {word}; git rev-parse HEAD")
        assert self.users_git("log", "-1", "--format=%H %s") == f"{rest.strip()} {word}", result
        assert self.users_git("status", "--short", "--untracked-files=no") == ""

    async def stash(self):
        word = f"{self.name}-{self.calls}"
        await self.run(f"echo {word} >.tracked; git stash -q")
        assert self.users_git("show", "stash:.tracked") == word
        _, rest = await self.run("git stash pop -q; cat .tracked; git checkout -q .tracked")
        assert (rest.strip(), self.users_git("stash", "list")) == (word, "")

    async def users_commit(self):
        word = f"user-{self.calls}"
        self.users_git("commit", "-q", "--allow-empty", "-m", word)
        result, rest = await self.run("git log -1 --format=%s")
        assert rest.strip() == word, result

    async def wrecked_repository(self):
        head = self.users_git("rev-parse", "HEAD")
        await self.run(self.rng.choice(WRECKINGS))
        result, rest = await self.run("git rev-parse HEAD")
        assert (rest.strip(), self.users_git("rev-parse", "HEAD")) == (head, head), result

    async def reopen(self):
        """The next call's `count` shows that the shell's state came back."""
        await self.bash.aclose()
        self.bash, self.jobs = self.make_tool(), 0
        self.calls += 1
        assert (await self.bash.run("echo $count")).output == f"{self.count or ''}\n"

    async def question(self):
        """It waits across a reopening, and its call runs once, or not at all."""
        self.calls += 1
        asked = await self.bash.run(ASKED)
        assert asked.status is Status.PENDING, asked
        await self.bash.aclose()
        self.bash, self.jobs, is_approved = self.make_tool(), 0, self.rng.random() < 0.7
        assert (await self.bash.pending()).id == asked.request.id
        results = [await self.bash.resolve(asked.request.id, is_approved) for _ in range(2)]
        assert [each.status for each in results] == [Status.EXITED if is_approved else Status.REFUSED] * 2
        _, rest = await self.run("touch /tmp/asked; wc -c </tmp/asked; rm /tmp/asked")
        assert int(rest) == is_approved

    async def go_on(self, calls, trouble):
        """Returns the failures. It goes on after a few, so that a long run finds more than one."""
        weights = {
            self.early_ending: 5,
            self.timeout: 3,
            self.cancellation: 4,
            self.job: 2,
            self.terminal: 1,
            self.flood: 2,
            self.refusal: 2,
            self.restart: 2,
            self.killed_shell: 2,
            self.full_disk: 0.3,
            self.editing: 1,
            self.fork: 0.5,
            self.proxy: 1,
            self.cut_connection: 0.5,
        }
        if self.bash.config.checkpoints.enabled:
            weights[self.undo] = 2
        if self.bash.session:
            weights |= {self.reopen: 1, self.question: 1}
        if has_git := (self.bash.workspace / ".git").exists():
            weights |= {self.commit: 3, self.stash: 1, self.users_commit: 1, self.wrecked_repository: 1}
        due = list(weights)  # each at least once, however short the run
        failures = []
        while (due or self.calls < calls) and len(failures) < MOST_FAILURES:
            step = due.pop() if due else self.ordinary
            if step == self.ordinary and self.rng.random() < trouble:
                step = self.rng.choices(list(weights), list(weights.values()))[0]
            self.steps[step.__name__] += 1
            try:
                async with asyncio.timeout(STEP_SECONDS):
                    await step()
            except (Exception, pytest.fail.Exception):
                failures.append(f"{self.name}, call {self.calls}: {traceback.format_exc()}")
                print(failures[-1], flush=True)
                await self.bash.restart()
                await self.bash.run("rm -f ./* /tmp/fill* /dev/shm/fill*")
                self.count = self.jobs = 0
        _, sleepers = await self.run("grep -lxE 'sleep|curl|tr|script' /proc/[0-9]*/comm")
        assert sleepers == ""
        if has_git:
            self.users_git("fsck", "--no-dangling")
        return failures
