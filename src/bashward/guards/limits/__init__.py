"""Limits on a local sandbox's memory, CPU, processes and disk. See docs/limits.md."""

from bashward.guards.limits.limiter import Limiter

__all__ = ["Limiter"]
