"""Our shell in somebody else's sandbox, of which we have only a function that runs one command to its end."""

from bashward.sandbox.oneshot.sandbox import OneShotBackend

__all__ = ["OneShotBackend"]
