"""A config that was saved and loaded again behaves like the original."""

import copy
import json
import pickle

import pytest
from pydantic import BaseModel

from bashward import BashTool, Config
from bashward.errors import ConfigError
from bashward.integrations._unattended import unattended


class Experiment(BaseModel):
    config: Config


WAYS = {
    "dump": lambda config: Config(**config.model_dump()),
    "validate": lambda config: Config.model_validate(config.model_dump()),
    "json": lambda config: Config.model_validate_json(config.model_dump_json()),
    "json module": lambda config: Config(**json.loads(json.dumps(config.model_dump()))),
    "only what was set": lambda config: Config(**config.model_dump(exclude_unset=True)),
    "inside another model": lambda config: (
        Experiment.model_validate_json(Experiment(config=config).model_dump_json()).config
    ),
    "pickle": lambda config: pickle.loads(pickle.dumps(config)),
    "copy": copy.deepcopy,
}


@pytest.fixture(params=WAYS)
def saved(request):
    return WAYS[request.param]


def test_defaults_stay_defaults(saved, workspace):
    config = Config(sandbox={"backend": "none"})
    assert saved(saved(config)) == config
    with BashTool(workspace, config=saved(saved(config))) as bash:
        assert bash.run("echo hi").content == "hi\n"


@pytest.mark.parametrize("backend", ["none", "landlock"])
def test_defaults_that_are_spelled_out_are_still_defaults(backend, workspace, system_toolchains):
    settings = Config().model_dump()
    settings["sandbox"]["backend"] = backend
    with BashTool(workspace, config=Config(**settings)) as bash:
        assert bash.run("echo hi").content == "hi\n"


def test_a_changed_value_is_still_enforced_or_refused(saved, workspace):
    with pytest.raises(ConfigError, match=r"cannot honour limits\.memory:"):
        BashTool(workspace, config=saved(Config(sandbox={"backend": "none"}, limits={"memory": "1G"})))


def test_a_loaded_config_still_hides_its_file(saved, workspace):
    (workspace / "settings.toml").write_text("# heliotrope\n")
    config = Config.load(workspace / "settings.toml")
    assert saved(config) == config
    with BashTool(workspace, config=saved(config)) as bash:
        assert "heliotrope" not in bash.run("cat settings.toml").content


def test_a_stored_dump_that_lists_its_defaults_opens_with_the_values_that_were_set():
    stored = {
        "version": 1,
        "sandbox": {"hide": [".env"], "hide_env_files": False, "_defaults": ["hide", "hide_env_files"]},
        "checkpoints": {"enabled": False, "max_age_days": 3, "_defaults": ["enabled"]},
        "limits": {"memory": 1 << 30, "cpus": 2, "_defaults": ["memory", "cpus"]},  # edited by hand
        "audit": {"enabled": False, "_defaults": []},
        "_defaults": ["version"],
    }
    expected = Config(checkpoints={"max_age_days": 3}, limits={"memory": "1G"}, audit={"enabled": False})
    assert Config.model_validate_json(json.dumps(stored)) == expected
    assert "_defaults" not in expected.model_dump_json()


def test_an_evaluation_keeps_the_default_preset_if_its_file_names_it(tmp_path):
    (tmp_path / "named.toml").write_text('policy.preset = "dev"')
    (tmp_path / "silent.toml").write_text("limits.timeout = 5")
    assert unattended(tmp_path / "named.toml").policy.preset == "dev"
    assert unattended(tmp_path / "silent.toml").policy.preset == "sandbox-only"


def test_the_schema_of_a_dump_still_lists_the_keys():
    assert "memory" in Config.model_json_schema(mode="serialization")["$defs"]["LimitsConfig"]["properties"]
