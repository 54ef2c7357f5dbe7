"""The little of git's formats that we write ourselves, against git's own reading."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bashward.guards.git.harmless import is_harmless
from bashward.guards.git.settings import config_text
from bashward.host.git import parse_settings

AWKWARD = st.text('ab "\\#;=[].\n\té', max_size=8)


@settings(max_examples=40, deadline=None)
@given(AWKWARD.filter(lambda text: "\n" not in text), st.lists(AWKWARD, max_size=2))
def test_git_reads_the_settings_that_we_wrote(subsection, values):
    wanted = [("core.bare", ["false"]), (f"r.{subsection}.url", values)]
    assert parse_settings(config_text(wanted).encode()) == tuple((k, v) for k, each in wanted for v in each)


@pytest.mark.parametrize(
    ("address", "harmless"),
    [
        ("https://example.com/a/b.git", True),
        ("git@example.com:a/b.git", True),
        ("ssh://git@[::1]:2222/~me/r", True),
        ("../up.git", True),
        ("ext::sh -c x", False),
        ("helper://x", False),
        ("-oProxyCommand=x:y", False),
        ("ssh://`x`/r", False),
        ("--upload-pack=x", False),
    ],
)
def test_an_address_may_not_name_a_program(address, harmless):
    assert is_harmless("remote.origin.url", [address]) is harmless
