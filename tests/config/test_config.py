import re
import tomllib
from pathlib import Path

import pytest

from bashward import BashwardError, Config
from bashward.cli.options import load_settings
from bashward.config import config_directory

SAMPLE = '[limits]\ntimeout = 5\nmemory = "512M"\n\n[policy]\nallow = ["make é"]\n'


def load(tmp_path, content):
    file = tmp_path / "config.toml"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Config.load(file)


@pytest.mark.parametrize(
    "content", [SAMPLE, "\ufeff" + SAMPLE, SAMPLE.replace("\n", "\r\n"), "version = 1\n" + SAMPLE.rstrip()]
)
def test_a_file_as_people_save_it_is_read(tmp_path, content):
    config = load(tmp_path, content)
    assert (config.limits.timeout, config.limits.memory, config.policy.allow) == (5, 512 << 20, ("make é",))


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("[limits]\ntimout = 5", "unknown key 'limits.timout': did you mean 'timeout'?"),
        ("timeout = 5", "it belongs under [limits]"),
        ("[nonsense]", "the keys here are"),
        ('[limits]\nmemory = "lots"', "limits.memory: should be a size such as"),
        ("[limits]\nmemory = 512", "with its unit"),
        ("[limits]\ntimeout = true", "limits.timeout: should be a number"),
        ('[policy]\nallow = "make"', "policy.allow: should be a list"),
        ('[sandbox]\nbackend = "docker"', "'container'"),
        ("version = 2\n[later]", "version 2 of the config format needs a newer bashward"),
        ('allow = ["make"]', "it belongs under [network] or [policy]"),
        ('[env]\nPORT = "80"', "variables go under [env.set]"),
        ('[limits]\nmemory = "0.5"', "with its unit"),
        (f'[limits]\nmemory = "{"9" * 400}"', "should be a size"),
        ("[limits]\ncpus = " + "9" * 5000, "too many digits"),
        ('[limits]\ntimeout = "2m"', "should be a number, without a unit"),
        ("[output]\nkeep_per_call = 8", "with its unit"),
        ("[kubernetes]\nmemory_request = 128", "with its unit"),
        ('[audit]\nrotate_size = "1M"\nrotate_keep = true', "audit.rotate_keep: should be a number"),
        ('[sandbox]\nhide = [".env, *.pem"]', "should be one path"),
        ('[sandbox]\nhide = [".env "]', "no blanks around it"),
        ('[sandbox]\nimage = "debian:12"', 'an image needs backend = "container"'),
        ("[limits]\nmemory = 4G", 'column 11); values are written as "text", "4G"'),
        ("[limits]\r\nmemory = \u201c4G\u201d", "left double quotation mark"),
        ("[limits]\ntimeout =\xa05", "no-break space"),
        ('[redaction]\npatterns = ["\\d+"]', "single quotes"),
        ("[limits\n", "not valid TOML"),
        (SAMPLE.encode("utf-16"), "save it as UTF-8"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("#" * (2 << 20), "1 MB"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_file_gets_an_error_that_names_the_cause(tmp_path, content, said):
    with pytest.raises(BashwardError, match=re.escape(said)) as caught:
        load(tmp_path, content)
    assert "config.toml" in str(caught.value)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"env": {"set": {"KEY": "fake-12345678\0"}}}, "env.set.KEY:"),
        ({"env": {"secrets": ["KEY", "fake-12345678"]}}, "env.secrets, item 2:"),
        ({"env": {"inherit": ["KEY=fake"]}}, "env.inherit, item 1:"),
        ({"network": {"allow": ["https://me:fake@example.com"]}}, "network.allow, item 1:"),
    ],
)
def test_an_error_does_not_repeat_a_value_that_may_be_a_secret(settings, said):
    with pytest.raises(BashwardError, match=re.escape(said)) as caught:
        Config(**settings)
    assert "fake" not in str(caught.value)


def test_the_home_of_an_unknown_user_is_a_missing_file():
    with pytest.raises(BashwardError, match="No such file"):
        Config.load("~no-such-user/config.toml")


def test_a_link_to_lost_settings_does_not_mean_the_defaults(tmp_path):
    config_directory().mkdir(parents=True)
    (config_directory() / "config.toml").symlink_to(tmp_path / "moved.toml")
    with pytest.raises(BashwardError, match=r"cannot read .*config\.toml"):
        load_settings(None)


def test_the_manual_lists_every_key_with_its_default():
    manual = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text()
    listed = tomllib.loads(re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)[-1])
    defaults = Config().model_dump()
    assert Config(**listed) == Config()
    assert {name: set(keys) for name, keys in listed.items() if name != "version"} == {
        name: set(keys) for name, keys in defaults.items() if name != "version"
    }
