"""deepagents' own suite for sandboxes."""

import pytest
from langchain_tests.integration_tests import SandboxIntegrationTests

from bashward import BashTool
from bashward.integrations.deepagents import BashwardBackend

_RELATIVE = "it expects relative paths from glob, where deepagents' contract demands absolute ones"
_UNCUT = "it demands 500 KiB of output uncut"
CANNOT_PASS = {
    "test_glob": _RELATIVE,
    "test_glob_basic_pattern": _RELATIVE,
    "test_glob_hidden_files_explicitly": _RELATIVE,
    "test_glob_with_character_class": _RELATIVE,
    "test_glob_with_question_mark": _RELATIVE,
    "test_glob_with_directories": "it expects folders from glob, but the contract allows only files",
    "test_write_existing_file_fails": "deepagents' write_file overwrites a file",
    "test_execute_large_stdout_payload": _UNCUT,
    "test_aexecute_large_stdout_payload": _UNCUT,
}


class TestBashwardBackend(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    def sandbox(self, tmp_path_factory):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
            with BashTool(tmp_path_factory.mktemp("workspace")) as bash:
                yield BashwardBackend(bash)

    @pytest.fixture(autouse=True)
    def expect_failure(self, request):
        if reason := CANNOT_PASS.get(request.node.name):
            request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
