"""A config that was saved and loaded again behaves like the original."""

import copy
import json
import pickle

import pytest
from pydantic import BaseModel

from bashward import BashTool, Config
from bashward.errors import ConfigError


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


def test_a_setting_that_equals_its_default_stays_given(saved, workspace):
    with pytest.raises(ConfigError, match=r"cannot honour limits\.memory:"):
        BashTool(workspace, config=saved(Config(sandbox={"backend": "none"}, limits={"memory": "4G"})))


def test_a_loaded_config_still_hides_its_file(saved, workspace):
    (workspace / "settings.toml").write_text("# heliotrope\n")
    config = Config.load(workspace / "settings.toml")
    assert saved(config) == config
    with BashTool(workspace, config=saved(config)) as bash:
        assert "heliotrope" not in bash.run("cat settings.toml").content


def test_a_value_changed_in_a_dump_counts_as_given():
    dump = Config().model_dump()
    dump["limits"]["memory"] = "1G"
    assert Config(**dump).limits.model_fields_set == {"memory"}


def test_a_pickle_from_before_a_key_existed_gets_its_default():
    old = Config(sandbox={"backend": "none"})
    del old.sandbox.__dict__["options"]
    assert pickle.loads(pickle.dumps(old)) == Config(sandbox={"backend": "none"})


def test_the_schema_of_a_dump_still_lists_the_keys():
    assert "memory" in Config.model_json_schema(mode="serialization")["$defs"]["LimitsConfig"]["properties"]
