"""The tests that every back end must pass, for pytest. See docs/plugins.md."""

import pytest

# So that a failure shows its values, as in the user's own test files.
pytest.register_assert_rewrite("bashward.testing.suite")

from bashward.testing.suite import BackendSuite, Subject  # noqa: E402

__all__ = ["BackendSuite", "Subject"]
