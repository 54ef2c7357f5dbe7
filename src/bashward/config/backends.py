"""The names that `sandbox.backend` may have."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

# Each module has an attribute `backend`. It is imported on demand, since each needs libraries, or a
# kernel, that the others do not.
BACKENDS = {
    "bubblewrap": "bashward.backends.bubblewrap",
    "landlock": "bashward.backends.landlock",
    "container": "bashward.backends.container",
    "kubernetes": "bashward.backends.kubernetes",
    "none": "bashward.backends.unconfined",
}


def plugins() -> "dict[str, EntryPoint]":
    """Back ends of other packages. None can replace one of ours."""
    from importlib.metadata import entry_points

    return {
        entry.name: entry for entry in entry_points(group="bashward.backends") if entry.name not in BACKENDS
    }


def backend_names() -> list[str]:
    return [*BACKENDS, *sorted(plugins())]


def check_backend_name(name: str) -> str:
    if name not in BACKENDS and name not in plugins():
        *others, last = map(repr, backend_names())
        raise ValueError(f"should be {', '.join(others)} or {last}")
    return name
