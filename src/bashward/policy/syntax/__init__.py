"""A parser for bash that refuses whatever it could read differently from bash."""

from bashward.policy.syntax.lines import Lines, parse
from bashward.policy.syntax.scanner import MAX_DEPTH, Budget, Unreadable

__all__ = ["MAX_DEPTH", "Budget", "Lines", "Unreadable", "parse"]
