"""What bashward relies on in a back end, one rule to a test: first the sandbox alone, then under a tool."""

import asyncio
import contextlib
import os
import random
import shlex
import socket
from collections.abc import Callable, Coroutine, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import pytest

from bashward.config import Config, with_values
from bashward.errors import ConfigError, SandboxError
from bashward.sandbox import Backend, Process, Sandbox, SandboxSpec, create_sandbox
from bashward.sandbox.backend import honours
from bashward.sandbox.processes import KILL, end_shell_processes
from bashward.tool.editor import TextEditorTool
from bashward.tool.result import Status
from bashward.tool.sync_tool import BashTool

_T = TypeVar("_T")

_PATIENCE_SECONDS = 120
"""Only a hang takes this long."""
_STOP = 19
_GUARDS = {
    "sandbox.read": ("/usr/share",),
    "sandbox.hide": ("key",),
    "network.allow": ("example.com",),
    "limits.memory": 1 << 30,
    "limits.cpus": 1,
    "limits.processes": 100,
    "limits.disk": 1 << 30,
}


@dataclass(frozen=True, slots=True)
class Subject:
    backend: Backend
    config: Config

    def tool(self, workspace: Path, values: dict[str, object] | None = None) -> BashTool:
        values = {"policy.preset": "sandbox-only", **(values or {})}
        return BashTool(workspace, config=with_values(self.config, values), backend=self.backend)


class Box:
    """A sandbox with no shell on top, and the event loop that it runs on."""

    def __init__(self, sandbox: Sandbox, runner: asyncio.Runner) -> None:
        self.sandbox = sandbox
        self._runner = runner

    @classmethod
    @contextlib.contextmanager
    def started(cls, subject: Subject, workspace: Path) -> Iterator["Box"]:
        spec = SandboxSpec(subject.config, workspace.resolve(), (), lambda incident: None)
        with asyncio.Runner() as runner:
            sandbox = create_sandbox(spec, subject.backend)
            try:
                runner.run(sandbox.start())
                yield cls(sandbox, runner)
            finally:
                runner.run(sandbox.close())

    def wait(self, work: Coroutine[Any, Any, _T]) -> _T:
        return self._runner.run(asyncio.wait_for(work, _PATIENCE_SECONDS))

    def until(self, condition: Callable[[], object]) -> None:
        async def poll() -> None:
            while not condition():
                await asyncio.sleep(0.005)

        self.wait(poll())

    def execute(self, argv: Sequence[str], stdin: bytes = b"") -> tuple[int, bytes]:
        return self.wait(self.sandbox.execute(argv, stdin, max_output=1 << 24, timeout=_PATIENCE_SECONDS))

    def spawn(self, script: str) -> tuple[Process, bytearray]:
        output = bytearray()
        return self.wait(self.sandbox.spawn(["bash", "-pc", script], output.extend)), output

    def call(self, script: str) -> tuple[int, str]:
        """Run it as the shell would, but in a bash of its own."""
        self.wait(self.sandbox.before_call())
        variables = self.sandbox.environment().items()
        exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables)
        status, output = self.execute(["bash", "-pc", exports + script])
        text = output.decode(errors="replace")
        self.wait(self.sandbox.after_call(status != 0, text))
        return status, text

    def output(self, script: str) -> str:
        status, text = self.call(script)
        assert status == 0, text
        return text

    def release(self, process: Process) -> None:
        async def on_the_loop() -> None:
            process.release()

        self.wait(on_the_loop())


class BackendSuite:
    """Subclass it under a name that starts with `Test`, and set `backend`."""

    backend: Backend
    config = Config()
    """With what the back end needs in order to start, such as `sandbox.image` or `sandbox.options`."""

    @pytest.fixture(scope="class")
    @classmethod
    def subject(cls) -> Subject:
        """Override this fixture if the back end depends on others."""
        return Subject(cls.backend, cls.config)

    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def apart_from_the_users_files(cls, tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
            yield

    @pytest.fixture(scope="class")
    @classmethod
    def shared_box(cls, subject: Subject, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Box]:
        with Box.started(subject, tmp_path_factory.mktemp("workspace")) as box:
            yield box

    @pytest.fixture
    def box(self, shared_box: Box) -> Iterator[Box]:
        """A started sandbox in which nothing runs. It is shared, since one may take seconds to start."""
        yield shared_box
        shared_box.wait(end_shell_processes(shared_box.sandbox))

    @pytest.fixture(scope="class")
    @classmethod
    def shared_bash(cls, subject: Subject, tmp_path_factory: pytest.TempPathFactory) -> Iterator[BashTool]:
        with subject.tool(tmp_path_factory.mktemp("workspace")) as bash:
            yield bash

    @pytest.fixture
    def bash(self, shared_bash: BashTool) -> BashTool:
        shared_bash.restart()
        return shared_bash

    def test_statuses_are_true(self, box: Box) -> None:
        assert box.call("echo out; echo err >&2; exit 7") == (7, "out\nerr\n")
        assert box.call("kill -TERM $$") == (143, "")
        assert box.call("kill -KILL $$") == (137, "")
        assert box.execute(["no-such-program"])[0] == 127

    def test_arguments_arrive_byte_for_byte(self, box: Box) -> None:
        words = ["", "a b", "it's", "$(x)\n\\", "é\udcff\x01", "-n", "*", "x" * 100_000]
        _, output = box.execute(["printf", r"%s\0", *words])
        assert output.split(b"\0")[:-1] == [os.fsencode(word) for word in words]

    def test_any_bytes_go_in_and_come_out(self, box: Box) -> None:
        for size in (1, 100_000, 3_000_000):
            data = random.Random(size).randbytes(size) + b"\\\0\1\x7f\xf5"
            status, echoed = box.execute(["cat"], data)
            assert (status, len(echoed), hash(echoed)) == (0, len(data), hash(data))

    def test_output_can_be_reopened_by_name(self, box: Box) -> None:
        script = "echo a; echo b >/dev/stderr; echo c >/dev/stdout; cat <(echo d)"
        assert box.output(script) == "a\nb\nc\nd\n"

    def test_a_program_has_its_own_group_no_terminal_and_default_signals(self, box: Box) -> None:
        assert box.output("ls /proc/$$/fd; true") == "0\n1\n2\n"
        pid, group, terminal, folder = box.output("cut -d' ' -f1,5,7 /proc/$$/stat; pwd").split(maxsplit=3)
        assert (group, terminal, folder) == (pid, "0", f"{box.sandbox.workspace}\n")
        ignored = box.execute(["cat", "/proc/self/status"])[1].partition(b"SigIgn:")[2].split()[0]
        the_c_librarys_own = 0b11 << 31
        assert int(ignored, 16) & ~the_c_librarys_own == 0

    def test_wait_returns_while_a_child_holds_the_pipe_and_its_output_still_comes(self, box: Box) -> None:
        process, output = box.spawn("(until [ -e go ]; do sleep 0.02; done; echo late) & echo early; exit 5")
        assert (box.wait(process.wait()), bytes(output)) == (5, b"early\n")
        box.output(": >go")
        # A back end may fetch output only along with other work.
        while output == b"early\n":
            box.output("sleep 0.02")
        assert output == b"early\nlate\n"
        box.release(process)

    def test_a_stopped_program_has_not_ended(self, box: Box) -> None:
        process, output = box.spawn("echo $$; exec cat")
        box.until(lambda: output.endswith(b"\n"))
        box.wait(box.sandbox.signal([int(output)], _STOP))
        assert box.output("echo alive") == "alive\n"
        box.wait(box.sandbox.signal([int(output)], KILL))
        assert box.wait(process.wait()) == 137
        box.release(process)

    def test_orphans_are_listed_with_their_tag_and_can_be_ended(self, box: Box) -> None:
        box.output("ulimit -S -x 77; (set -m; env -i sleep 999 >/dev/null 2>&1 &)")
        [orphan] = box.wait(box.sandbox.processes())
        assert orphan.tag in (77, None)  # Some kernels, such as gVisor, do not show it.
        assert (orphan.tag is None) == (box.call("cat /proc/self/limits")[0] != 0)
        assert orphan.age < _PATIENCE_SECONDS
        box.wait(end_shell_processes(box.sandbox))
        assert box.wait(box.sandbox.processes()) == []
        assert box.output("echo next") == "next\n"

    def test_orphans_are_reaped(self, box: Box) -> None:
        script = "pid=$(sleep .1 >/dev/null & echo $!); while [ -e /proc/$pid ]; do sleep .05; done"
        assert box.call(script) == (0, "")

    def test_programs_at_once_each_get_their_own_answer(self, box: Box) -> None:
        async def run(number: int) -> tuple[int, bytes]:
            argv = ["bash", "-pc", f"echo {number}; exit {number}"]
            return await box.sandbox.execute(argv, max_output=9, timeout=_PATIENCE_SECONDS)

        async def run_all() -> list[tuple[int, bytes]]:
            return await asyncio.gather(*map(run, range(4)))

        assert box.wait(run_all()) == [(number, b"%d\n" % number) for number in range(4)]

    def test_kept_output_can_be_read_and_removed(self, box: Box) -> None:
        box.wait(box.sandbox.keep_output("1.txt", b"kept\n"))
        assert box.output('cat "$BASHWARD_OUTPUT"/1.txt') == "kept\n"
        box.wait(box.sandbox.keep_output("1.txt", None))
        assert box.output('ls "$BASHWARD_OUTPUT"') == ""

    def test_scratch_is_writable(self, box: Box) -> None:
        assert box.output(f"cd {shlex.quote(box.sandbox.scratch)} && echo a >.state && cat .state") == "a\n"

    def test_the_traits_are_true(self, box: Box, tmp_path: Path) -> None:
        traits, beside = box.sandbox.traits, tmp_path / "beside"
        beside.write_text("outside")
        if traits.confined:
            assert box.call(f"cat {shlex.quote(str(beside))}")[1] != "outside"
        box.output("echo >made")
        assert (box.sandbox.spec.workspace / "made").exists() is (traits.files in ("host", "mounted"))
        adopter = 'pid=$(sleep 999 >/dev/null & echo $!); cut -d" " -f4 /proc/$pid/stat'
        assert (box.output(adopter) == "1\n") is traits.pid_namespace

    def test_nothing_of_the_host_is_inherited_and_closing_answers_waiters(
        self, subject: Subject, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        monkeypatch.setenv("DEMO_COLOUR", "heliotrope")
        with Box.started(subject, tmp_path) as box:
            assert "heliotrope" not in box.output("env")
            process, _ = box.spawn("exec cat")
            box.wait(box.sandbox.close())
            assert (box.wait(process.wait()), box.sandbox.alive) == (None, False)
            process.write(b"dropped")
            with pytest.raises(SandboxError):
                box.wait(box.sandbox.processes())
            with pytest.raises(SandboxError):
                box.spawn("true")

    @pytest.mark.parametrize("key", _GUARDS)
    def test_a_guard_is_taken_only_if_it_is_declared(
        self, subject: Subject, tmp_path: Path, key: str
    ) -> None:
        if honours(subject.backend, key):
            subject.tool(tmp_path, {key: _GUARDS[key]}).close()
        else:
            with pytest.raises(ConfigError, match=f"cannot honour {key}"):
                subject.tool(tmp_path, {key: _GUARDS[key]})

    def test_the_declared_guards_hold(self, subject: Subject, tmp_path: Path) -> None:
        (tmp_path / "key").write_text("heliotrope\n")
        declared = subject.backend.enforces
        settings = {"sandbox.hide": ("key",), "limits.disk": 1 << 30}
        with (
            socket.create_server(("127.0.0.1", 0)) as server,
            subject.tool(tmp_path, {key: settings[key] for key in declared & settings.keys()}) as bash,
        ):
            attempts = {
                "sandbox.hide": "[[ $(cat key) == heliotrope ]]",
                "network": f": </dev/tcp/127.0.0.1/{server.getsockname()[1]}",
                "limits.disk": "truncate -s 2G big",
            }
            for key in declared & attempts.keys():
                output = bash.run(f"({attempts[key]}) || echo stopped; rm -f big").output
                assert output.endswith("stopped\n"), key

    def test_the_shell_keeps_its_state_until_a_restart(self, bash: BashTool) -> None:
        assert bash.run("mkdir -p d; cd d; v=7; f() { echo f$v; }; exit 3").exit_code == 3
        assert bash.run("f; echo ${PWD##*/}").content == "f7\nd\n"
        job = bash.run("sleep 999 & echo $!").output.strip()
        bash.restart()
        alive = f"[[ $(cut -d' ' -f3 /proc/{job}/stat 2>/dev/null) == S ]]"
        assert bash.run(f'echo "[$v]"; ! {alive}').content == "[]\n"

    def test_stopping_a_call_ends_its_processes_and_no_others(self, bash: BashTool) -> None:
        bash.run("v=7; sleep 999 & older=$!")
        text = "(set -m; sleep 999 & echo $! >daemon); echo began; sleep 999; v=8"
        result = bash.run(text, on_output=lambda text: bash.interrupt())
        assert (result.status, result.output) == (Status.INTERRUPTED, "began\n")
        after = "while [ -e /proc/$(<daemon) ]; do sleep 0.02; done; kill -0 $older && echo $v"
        assert bash.run(after).content == "7\n"

    def test_a_shell_that_is_killed_is_replaced(self, bash: BashTool) -> None:
        bash.run("v=7")
        assert bash.run("kill -9 $$").status is Status.SHELL_LOST
        assert bash.run("echo $v").output == "7\n"

    def test_a_job_runs_beside_the_calls(self, bash: BashTool) -> None:
        bash.run("job start 'until [ -e turn ]; do sleep 0.02; done; echo done; exit 4'")
        result = bash.run(": >turn; job wait 1")
        assert (result.output, result.exit_code) == ("done\n", 4)

    def test_cut_output_can_be_read_afterwards(self, bash: BashTool) -> None:
        assert "\n10000\n" not in bash.run("seq 20000").output
        assert bash.run('cat "$BASHWARD_OUTPUT"/* | wc -l').output == "20000\n"

    def test_the_applications_programs_run_apart_from_the_shell(self, bash: BashTool) -> None:
        bash.run("export FROM_SHELL=1")
        done = bash.run_process(["bash", "-c", "cat; echo err$FROM_SHELL >&2; exit 3"], stdin=b"\0\xff")
        assert (done.stdout, done.stderr, done.exit_code) == (b"\0\xff", b"err\n", 3)

    def test_files_can_be_uploaded_edited_and_downloaded(self, bash: BashTool, tmp_path: Path) -> None:
        (tmp_path / "in").write_text("one\n")
        bash.upload(tmp_path / "in", "copy")
        edit = {"command": "str_replace", "path": "copy", "old_str": "one", "new_str": "two"}
        assert not TextEditorTool(bash).execute(edit).is_error
        bash.download("copy", tmp_path / "out")
        assert (tmp_path / "out").read_text() == "two\n"
