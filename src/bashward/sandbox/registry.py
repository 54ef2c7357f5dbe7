"""Finding a back end by its name."""

from bashward.config.backends import BACKENDS, backend_names, plugins
from bashward.errors import ConfigError
from bashward.host.loading import load
from bashward.sandbox.backend import Backend, refuse_unenforced
from bashward.sandbox.protocol import Sandbox, SandboxSpec


def find_backend(name: str) -> Backend:
    if name in BACKENDS:
        backend: Backend = load(BACKENDS[name]).backend
        return backend
    if (entry := plugins().get(name)) is None:
        raise ConfigError(f"the back end should be one of {', '.join(backend_names())}, not {name!r}")
    try:
        offered = entry.load()
        if isinstance(offered, type):
            offered = offered()
    except Exception as error:
        raise ConfigError(
            f"the back end {name!r} cannot be loaded from {entry.value}: {type(error).__name__}: {error}"
        ) from error
    if not isinstance(offered, Backend) or getattr(offered, "name", None) != name:
        raise ConfigError(f"{entry.value} should be a bashward.sandbox.Backend with the name {name!r}")
    return offered


def create_sandbox(spec: SandboxSpec, backend: Backend | None = None) -> Sandbox:
    """A sandbox of `backend`, or else of the configured one. It is not started yet."""
    backend = backend or find_backend(spec.config.sandbox.backend)
    refuse_unenforced(backend, spec.config)
    return backend.create(spec)
