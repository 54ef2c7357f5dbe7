import gc

import pytest

from bashward.host.loading import load


@pytest.mark.parametrize("collects", [True, False])
def test_loading_leaves_the_collector_as_it_was(collects):
    (gc.enable if collects else gc.disable)()
    try:
        with pytest.raises(ImportError):
            load("bashward.missing")
        assert gc.isenabled() == collects
    finally:
        gc.enable()
