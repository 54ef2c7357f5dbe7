"""For Inspect: the sandbox `bashward`, a persistent shell for any sandbox, and Claude's own form of it.

Inspect imports this through an entry point. See docs/evaluations.md.
"""

from bashward.integrations._extras import needs_extra

with needs_extra("inspect"):
    from bashward.integrations.inspect import _model as _model
    from bashward.integrations.inspect._provider import BashwardSandbox
    from bashward.integrations.inspect._shell import bash

__all__ = ["BashwardSandbox", "bash"]
