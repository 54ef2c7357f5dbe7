"""The host side of Claude's bash tool: one persistent shell in a sandbox, guarded and audited."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bashward.checkpoints.values import Change as Change
    from bashward.checkpoints.values import ChangeKind as ChangeKind
    from bashward.checkpoints.values import Checkpoint as Checkpoint
    from bashward.config import Config as Config
    from bashward.errors import BashwardError as BashwardError
    from bashward.errors import BashwardWarning as BashwardWarning
    from bashward.errors import SandboxLost as SandboxLost
    from bashward.jobs.info import Job as Job
    from bashward.policy import Decision as Decision
    from bashward.policy import Verdict as Verdict
    from bashward.sandbox.program import ProcessResult as ProcessResult
    from bashward.session.approval import Approval as Approval
    from bashward.session.approval import ApprovalPending as ApprovalPending
    from bashward.session.approval import ApprovalRequest as ApprovalRequest
    from bashward.session.approval import ask_later as ask_later
    from bashward.tool.approval.terminal_approver import TerminalApprover as TerminalApprover
    from bashward.tool.async_tool import AsyncBashTool as AsyncBashTool
    from bashward.tool.editor import AsyncTextEditorTool as AsyncTextEditorTool
    from bashward.tool.editor import TextEditorTool as TextEditorTool
    from bashward.tool.result import Result as Result
    from bashward.tool.result import Status as Status
    from bashward.tool.sync_tool import BashTool as BashTool

# Names load on first use, so that `bashward --help` pays for none of them.
_MODULES = {
    "Approval": "session.approval",
    "ApprovalPending": "session.approval",
    "ApprovalRequest": "session.approval",
    "AsyncBashTool": "tool.async_tool",
    "AsyncTextEditorTool": "tool.editor",
    "BashTool": "tool.sync_tool",
    "BashwardError": "errors",
    "BashwardWarning": "errors",
    "Change": "checkpoints.values",
    "ChangeKind": "checkpoints.values",
    "Checkpoint": "checkpoints.values",
    "Config": "config",
    "Decision": "policy",
    "ProcessResult": "sandbox.program",
    "Job": "jobs.info",
    "Result": "tool.result",
    "SandboxLost": "errors",
    "Status": "tool.result",
    "TerminalApprover": "tool.approval.terminal_approver",
    "TextEditorTool": "tool.editor",
    "Verdict": "policy",
    "ask_later": "session.approval",
}

if not TYPE_CHECKING:
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'bashward' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"bashward.{_MODULES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_MODULES})
