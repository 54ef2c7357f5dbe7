"""Our reading and writing of git's files, against git's own."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bashward.guards.git import git_config
from bashward.guards.git.git_config import Key
from bashward.guards.git.git_index import Index
from bashward.guards.git.mirror.harmless import is_harmless
from tests.support.sandboxes import on_host

AWKWARD = st.text('ab "\\#;=[]\n\té', max_size=8)
ODD_CONFIG = (
    '\ufeff# top\r\n[Core] Bare\r\n\tx = a "b  ; c" d\\\n e ; note\n'
    '[a.B]\nk=\n[r "X\\"y"]\n  url = 1\n  url = \\t2 #'
)


def as_git_reads(text):
    listed = subprocess.run(
        ["git", "config", "-zlf", "-"], input=text.encode(), capture_output=True, check=True
    )
    settings = {}
    for key, has_value, value in (entry.partition("\n") for entry in listed.stdout.decode().split("\0")[:-1]):
        settings.setdefault(key, []).append(value if has_value else "true")
    return settings


def as_we_read(text):
    return {str(key): values for key, values in git_config.parse(text).items()}


def test_a_config_as_people_write_it():
    assert as_we_read(ODD_CONFIG) == as_git_reads(ODD_CONFIG)


@settings(max_examples=60)
@given(
    st.sampled_from([None, 'X"y']) | AWKWARD.filter(lambda text: "\n" not in text),
    st.lists(AWKWARD, max_size=2),
)
def test_an_edit_changes_one_key_and_nothing_else(subsection, values):
    key = Key("r", subsection, "url")
    edited = git_config.edit(ODD_CONFIG, {key: values})
    wanted = {name: each for name, each in (as_we_read(ODD_CONFIG) | {str(key): values}).items() if each}
    assert as_git_reads(edited) == wanted
    assert "# top" in edited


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
    assert is_harmless(Key("remote", "origin", "url"), [address]) is harmless


@pytest.mark.parametrize(("version", "algorithm"), [(2, "sha1"), (4, "sha1"), (4, "sha256")])
def test_git_takes_an_index_that_we_marked(workspace, version, algorithm):
    long = "d" * 200
    on_host(
        workspace, f"git init -q --object-format={algorithm}; mkdir -p in {long}; touch in/a {long}/b new z"
    )
    on_host(workspace, f"git add in {long} z; git add -N new; git update-index --index-version {version}")
    before = on_host(workspace, "git ls-files -st")
    index = workspace / ".git/index"
    index.write_bytes(Index.parse(index.read_bytes(), algorithm).skipping(b"in/").pack())
    assert on_host(workspace, "git fsck 2>&-; git ls-files -t") == f"S {long}/b\nH in/a\nS new\nS z\n"
    index.write_bytes(Index.parse(index.read_bytes(), algorithm).skipping(b"in/", ()).pack())
    assert on_host(workspace, "git ls-files -st") == before
