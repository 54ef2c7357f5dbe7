"""The base install needs none of the extras, and says what to install when one is wanted."""

import subprocess
import sys

import pytest

EXTRAS = {"mcp", "mcp_types", "langchain", "langchain_core", "langchain_anthropic", "langgraph"}
EXTRAS |= {"boto3", "botocore", "google.auth", "azure.identity", "kubernetes_asyncio"}
WITHOUT_EXTRAS = f"import sys; sys.modules.update(dict.fromkeys({sorted(EXTRAS)}))\n"


def python(code, workspace):
    return subprocess.run([sys.executable, "-c", code], cwd=workspace, capture_output=True, text=True)


def test_the_library_the_command_and_the_sdk_integrations_import_no_extra(workspace):
    code = """
import atexit, sys
atexit.register(lambda: print(*sys.modules))
from bashward import *
import bashward.agent, bashward.integrations.tool_runner, bashward.integrations.managed_agents
with BashTool() as bash:
    assert bash.run("true").exit_code == 0
from bashward.cli import main
sys.argv[1:] = ["--help"]
main()
"""
    done = python(code, workspace)
    assert done.returncode == 0, done.stderr
    loaded = set(done.stdout.splitlines()[-1].split())
    assert {"anthropic", "bashward.cli.mcp"} <= loaded
    assert not loaded & EXTRAS


def test_the_command_names_its_missing_extra(workspace):
    done = python(WITHOUT_EXTRAS + "sys.argv[1:] = ['mcp']; from bashward.cli import main; main()", workspace)
    assert (done.returncode, done.stdout) == (2, "")
    (line,) = done.stderr.splitlines()
    assert 'pip install ".[mcp]"' in line


@pytest.mark.parametrize("kind", ["ImportError", "bashward.BashwardError"])
def test_the_module_names_its_missing_extra(workspace, kind):
    code = (
        f"import bashward\ntry: import bashward.integrations.langchain\nexcept {kind} as error: print(error)"
    )
    assert 'pip install ".[langchain]"' in python(WITHOUT_EXTRAS + code, workspace).stdout


@pytest.mark.parametrize(
    ("extra", "package"),
    [
        ("inspect", "inspect_ai"),
        ("harbor", "harbor"),
        ("claude-agent-sdk", "claude_agent_sdk"),
        ("pydantic-ai", "pydantic_ai"),
        ("deepagents", "deepagents"),
    ],
)
def test_a_frameworks_module_names_its_missing_extra(workspace, extra, package):
    code = (
        f"import sys; sys.modules['{package}'] = None; import bashward.integrations.{extra.replace('-', '_')}"
    )
    assert f'pip install ".[{extra}]"' in python(code, workspace).stderr.splitlines()[-1]
