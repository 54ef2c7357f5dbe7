import gc
import importlib
from pathlib import Path

import pytest

import bashward
from bashward.host.loading import lazy_pattern, load

SOURCE = Path(bashward.__file__).parent


def test_every_lazy_pattern_compiles():
    files = [file for file in SOURCE.rglob("*.py") if " = lazy_pattern(" in file.read_text()]
    assert files
    for file in files:
        module = importlib.import_module(".".join(file.relative_to(SOURCE.parent).with_suffix("").parts))
        patterns = [each for each in vars(module).values() if type(each) is type(lazy_pattern(""))]
        assert patterns
        assert all(each.pattern for each in patterns)


@pytest.mark.parametrize("collects", [True, False])
def test_loading_leaves_the_collector_as_it_was(collects):
    (gc.enable if collects else gc.disable)()
    try:
        with pytest.raises(ImportError):
            load("bashward.missing")
        assert gc.isenabled() == collects
    finally:
        gc.enable()
