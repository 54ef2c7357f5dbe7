"""How a third party's back end is found, set up and refused."""

import ast
import json
import shlex
from pathlib import Path

import pytest

from bashward import BashTool, BashwardError, Config
from bashward.cli import doctor
from bashward.errors import ConfigError, SandboxError
from bashward.sandbox import Incident, SandboxSpec
from tests.support import plugin
from tests.support.plugin import Namespaces


def install(monkeypatch, folder, line):
    (info := folder / "other-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: other\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[bashward.backends]\n{line}\n")
    monkeypatch.syspath_prepend(folder)


def test_the_example_imports_only_the_contract():
    nodes = ast.walk(ast.parse(Path(plugin.__file__).read_text()))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    assert {module for module in modules if module.startswith(("bashward", "tests"))} == {"bashward.sandbox"}


def test_a_back_end_given_as_an_object_gets_its_options_and_is_named_in_the_log(workspace):
    records = []
    config = Config(sandbox={"options": {"hostname": "elsewhere"}})
    with BashTool(workspace, config=config, backend=Namespaces(), audit_sink=records.append) as bash:
        assert bash.run("uname -n").content == "elsewhere\n"
    assert records[0]["backend"] == "namespaces"


def test_monitors_run_around_each_call_and_their_notices_reach_the_model(workspace):
    class Watching(Namespaces):
        def create(self, spec: SandboxSpec):
            self.report, sandbox = spec.report, super().create(spec)
            sandbox.monitors = [self]
            return sandbox

        async def before_call(self):
            self.seen = "before"

        async def after_call(self, failed, tail):
            self.report(Incident("limit", f"{self.seen}, {failed}, {tail.strip()}"))

    with BashTool(workspace, backend=Watching()) as bash:
        assert bash.run("echo out of quota; false").notices == ("exit code 1", "before, True, out of quota")


def test_a_back_end_cannot_override_the_one_in_the_config(workspace):
    with pytest.raises(ConfigError, match="is 'landlock', but the tool was given 'none'"):
        BashTool(workspace, config=Config(sandbox={"backend": "landlock"}), backend="none")


def test_a_class_is_not_taken_for_a_back_end(workspace):
    with pytest.raises(BashwardError, match="a Backend object"):
        BashTool(workspace, backend=Namespaces)


def test_built_in_back_ends_take_no_options(workspace):
    with pytest.raises(ConfigError, match=r"cannot honour sandbox\.options"):
        BashTool(workspace, config=Config(sandbox={"options": {"a": 1}}))


def test_an_unknown_name_is_answered_with_the_installed_ones():
    with pytest.raises(ConfigError, match="'namespaces', not 'namespace'"):
        Config(sandbox={"backend": "namespace"})


@pytest.mark.parametrize(
    ("target", "said"),
    [
        ("no_such_module:backend", "cannot be loaded from no_such_module:backend: ModuleNotFoundError"),
        ("json:dumps", "should be a bashward.sandbox.Backend"),
        ("tests.support.plugin:Namespaces", "with the name 'other'"),
    ],
)
def test_a_broken_plug_in_is_named(workspace, tmp_path, monkeypatch, target, said):
    install(monkeypatch, tmp_path, f"other = {target}")
    with pytest.raises(ConfigError, match=said):
        BashTool(workspace, backend="other")


def test_a_plug_in_cannot_replace_a_built_in_back_end(workspace, tmp_path, monkeypatch):
    install(monkeypatch, tmp_path, "bubblewrap = no_such_module:backend")
    with BashTool(workspace) as bash:
        assert bash.run("echo hi").content == "hi\n"


def test_doctor_starts_it_and_lists_what_it_does_not_enforce(capsys):
    doctor.command(backend="namespaces", as_json=True)
    [found] = json.loads(capsys.readouterr().out)["backends"]
    assert found["starts"]
    assert [guard["name"] for guard in found["guards"]] == [
        "hidden files",
        "git",
        "memory",
        "cpu",
        "processes",
        "disk",
    ]


def test_a_first_process_that_is_late_is_waited_for_and_a_stranger_is_refused(workspace, monkeypatch):
    create = plugin.NamespaceSandbox.create

    def start_after(seconds):
        def create_late(self, init):
            (workspace / "init").write_text(f"sleep {seconds}; exec {shlex.join(init)}")
            return create(self, ["bash", str(workspace / "init")])

        monkeypatch.setattr(plugin.NamespaceSandbox, "create", create_late)
        return BashTool(workspace, backend=Namespaces())

    with start_after(0.3) as bash:
        assert bash.run("echo up").content == "up\n"
    with pytest.raises(SandboxError, match="no process namespace of its own"), start_after(400):
        pass
