"""Keeping imports quick, since every run of the command pays for them."""

import gc
import importlib
from types import ModuleType


def load(module: str) -> ModuleType:
    """Import it. That leaves no garbage, and searching for some would take a tenth of the time."""
    collects = gc.isenabled()
    try:
        gc.disable()
        return importlib.import_module(module)
    finally:
        if collects:
            gc.enable()
