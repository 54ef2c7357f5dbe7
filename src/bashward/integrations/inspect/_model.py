"""The model provider `bashward`: Inspect's `anthropic`, which also declares our shell as Claude's own tool.

Inspect has no setting for that, and builds the list of native tools only in its provider.
"""

from typing import Any

from inspect_ai.model import ModelAPI, modelapi

NATIVE = "bashward_native_type"
"""The option of a tool that holds its type in the Messages API."""


@modelapi(name="bashward")
def claude() -> type[ModelAPI]:
    from inspect_ai.model._providers.anthropic import AnthropicAPI

    class WithNativeBash(AnthropicAPI):
        def maybe_native_tool_params(self, tool: Any, config: Any) -> Any:
            kind = (tool.options or {}).get(NATIVE)
            if kind and tool.name == "bash" and config.internal_tools is not False:
                return [{"type": kind, "name": "bash"}]
            return super().maybe_native_tool_params(tool, config)

    return WithNativeBash
