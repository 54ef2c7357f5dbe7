"""Limits on a local sandbox's memory, CPU, processes and disk. See docs/limits.md."""

from bashward.local.limits.limiter import Limiter

__all__ = ["Limiter"]
