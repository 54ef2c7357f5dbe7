"""The `container` back end: Docker or Podman, through the Docker Engine API."""

from bashward.backends.container.doctor import cleanup, diagnose
from bashward.backends.container.sandbox import ContainerSandbox as create

__all__ = ["cleanup", "create", "diagnose"]
