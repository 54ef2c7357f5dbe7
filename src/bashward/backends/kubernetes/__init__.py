"""A pod for each tool. docs/kubernetes.md says what it enforces."""

from bashward.backends.kubernetes.cleanup import cleanup
from bashward.backends.kubernetes.doctor import diagnose
from bashward.backends.kubernetes.sandbox import create

__all__ = ["cleanup", "create", "diagnose"]
