"""The process that stands between the host and the commands, outside their Landlock domain.

It confines the launcher, answers the system calls that seccomp hands to it, and ends every command when the
host or the launcher ends. It must be a process of its own: only an ancestor with the commands' user id may
read a call's arguments, and in a default container not even root may.

These modules run in a bare interpreter, so they import only each other and a few built-in modules.
"""

import importlib.util
import marshal
from types import CodeType
from typing import Any

from bashward.host.child import python_command

_PARTS = ("kernel", "tree", "metadata", "sockets", "segments", "accounts", "main")
"""Each comes after those that it imports."""
_LOADER = """
import marshal, sys
modules, plan = marshal.load(open(3, "rb"))
for name, code in modules:
    module = sys.modules[name] = type(sys)(name)
    exec(code, vars(module))
module.main(**plan)
"""


def _code(name: str) -> CodeType:
    spec: Any = importlib.util.find_spec(name)
    code: CodeType = spec.loader.get_code(name)
    return code


# Read now, before any command runs, in case this package is installed in the workspace.
_MODULES = [(name, _code(name)) for name in (f"{__name__}.{part}" for part in _PARTS)]


def command() -> list[str]:
    """Its descriptors from 3 on are `program`, the ruleset, and the far end of a `Loopback`."""
    return python_command(_LOADER)


def program(**plan: Any) -> bytes:
    """The supervisor's code, with the arguments for its `main`."""
    return marshal.dumps((_MODULES, plan))
