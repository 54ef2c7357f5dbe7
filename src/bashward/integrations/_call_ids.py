"""The id of the call that one of the Anthropic SDK's runners is making."""

import inspect

_MOST_FRAMES = 4


def call_id_of(input: object) -> str | None:
    """From a tool's `call`. A runner hands over only the input, so the block is sought among its locals."""
    frame = inspect.currentframe()
    for _ in range(_MOST_FRAMES):
        if (frame := frame and frame.f_back) is None:
            break
        if frame.f_globals.get("__name__", "").startswith("anthropic."):
            block = frame.f_locals.get("tool_use") or frame.f_locals.get("ev")
            if block is not None and getattr(block, "input", None) == input:
                return str(block.id)
    return None
