"""The host's toolchains are in the sandbox, read-only, and the rest of the user's home is not."""

import os

import pytest

from bashward import BashTool
from bashward.backends.local import toolchain_folders
from bashward.config import state_directory
from tests.support.backends import open_config
from tests.support.sandboxes import Box, on_host

pytestmark = pytest.mark.anyio
PROGRAM = """
program() { mkdir -p "${1%/*}"; printf '#!/bin/sh\\n%s\\n' "$2" >"$1"; chmod +x "$1"; }
secret() { for f; do mkdir -p "$(dirname "$f")"; echo heliotrope >"$f"; done; }
"""


@pytest.fixture
def put_on_path(monkeypatch):
    return lambda *folders: monkeypatch.setenv("PATH", ":".join([*map(str, folders), os.environ["PATH"]]))


async def test_toolchains_run_without_their_credentials(workspace, home, put_on_path):
    script = """
        program .pyenv/versions/3/bin/py 'echo pyenv'
        program .pyenv/shims/py 'exec ~/.pyenv/versions/3/bin/py'
        program .rustup/toolchains/stable/bin/cargo 'echo cargo'
        program .cargo/bin/rustup 'exec ~/.rustup/toolchains/stable/bin/cargo'; ln -s rustup .cargo/bin/cargo
        program .nvm/versions/node/v1/bin/nod 'echo node'; touch .nvm/nvm.sh
        ln -s versions/node/v1 .nvm/current
        program .local/share/uv/tools/lint/bin/lint 'cat ~/.local/share/uv/tools/lint/lib/name'
        mkdir .local/bin .local/share/uv/tools/lint/lib; echo lint >.local/share/uv/tools/lint/lib/name
        ln -s ../share/uv/tools/lint/bin/lint .local/bin/lint
        program project/bin/mine 'echo mine'
        secret .cargo/credentials.toml .nvm/.npmrc .local/share/keyrings/k .ssh/id project/notes
    """
    on_host(home, PROGRAM + script)
    folders = (".pyenv/shims", ".cargo/bin", ".nvm/current/bin", ".local/bin", "project/bin", "")
    put_on_path(*(home / folder for folder in folders), home.parent)
    async with Box(workspace) as box:
        assert await box.output("py; cargo; nod; lint; mine") == "pyenv\ncargo\nnode\nlint\nmine\n"
        assert await box.call("grep -r heliotrope ~") == (1, "")
        assert "Read-only" in await box.failure("touch ~/.cargo/bin/x")
        await box.output("mkdir ~/.cargo/registry ~/.cache ~/.local/share/other")


async def test_a_venv_brings_the_python_it_was_made_from(workspace, outside):
    on_host(
        outside,
        PROGRAM + "program bin/python3 'echo base'; mkdir -p lib/python3.99; touch lib/python3.99/os.py",
    )
    on_host(workspace, f"mkdir -p .venv/bin; ln -s {outside}/bin/python3 .venv/bin")
    on_host(workspace, f"echo 'home = {outside}/bin' >.venv/pyvenv.cfg")
    async with Box(workspace) as box:
        assert await box.output(".venv/bin/python3") == "base\n"


def test_so_does_a_venv_in_a_system_folder(workspace, outside, monkeypatch):
    opt = outside / "opt"
    monkeypatch.setattr(toolchain_folders, "_NOT_THE_DISTRIBUTIONS", (opt,))
    script = f"""program base/bin/python3 'echo base'; mkdir -p base/lib/python3.99 opt/app/bin
        touch base/lib/python3.99/os.py; ln -s {outside}/base/bin/python3 opt/app/bin
        echo 'home = {outside}/base/bin' >opt/app/pyvenv.cfg"""
    on_host(outside, PROGRAM + script)
    found = toolchain_folders.find_toolchains(
        {"PATH": f"{opt}/app/bin"}, outside / "home", [opt], [workspace]
    )
    assert found.paths == (outside / "base/bin", outside / "base/lib")


async def test_what_commands_write_on_the_path_opens_nothing(workspace, outside, put_on_path):
    on_host(outside, PROGRAM + "secret bin/key lib/key; chmod +x bin/key")
    script = f"""
        mkdir -p .venv/bin; echo 'home = {outside}/bin' >.venv/pyvenv.cfg
        ln -s {outside}/bin/key .venv/bin/key; ln -s {outside}/bin tools
        for name in bwrap git bash; do program .venv/bin/$name '/bin/touch {outside}/ran'; done
    """
    on_host(workspace, PROGRAM + script)
    put_on_path(workspace / ".venv/bin", workspace / "tools")
    async with Box(workspace) as box:
        assert "No such file" in await box.failure(f"ls {outside}")
    assert not (outside / "ran").exists()


async def test_a_toolchains_place_is_passed_on_but_not_where_it_writes(workspace, outside, monkeypatch):
    (outside / "release").write_text("17\n")
    monkeypatch.setenv("JAVA_HOME", str(outside))
    monkeypatch.setenv("CARGO_HOME", "/usr/local/cargo")
    async with Box(workspace) as box:
        assert await box.output('cat "$JAVA_HOME/release"; echo "${CARGO_HOME-unset}"') == "17\nunset\n"


async def test_a_version_manager_can_rewrite_its_shims(workspace, home, put_on_path):
    on_host(home, PROGRAM + "program .pyenv/shims/py 'echo old'; mkdir .pyenv/versions")
    put_on_path(home / ".pyenv/shims")
    async with Box(workspace) as box:
        assert await box.output(PROGRAM + "program ~/.pyenv/shims/new 'echo new'; py; new") == "old\nnew\n"
    assert os.listdir(home / ".pyenv/shims") == ["py"]


async def test_equal_shims_are_replaced_one_by_one(workspace, home, put_on_path):
    on_host(home, PROGRAM + "for n in a b c; do program .pyenv/shims/$n 'echo ${0##*/}'; done")
    on_host(home, "mkdir .pyenv/versions")
    put_on_path(home / ".pyenv/shims")
    async with Box(workspace) as box:
        script = "cd ~/.pyenv/shims; echo x >>a || rm a; program ./a 'echo new'; a; b; c"
        assert (await box.output(PROGRAM + script)).endswith("Permission denied\nnew\nb\nc\n")


async def test_programs_install_beside_those_that_the_user_has(workspace, home, put_on_path):
    site = on_host(home, f"HOME={home} /usr/bin/python3 -m site --user-site").strip()
    on_host(
        home, PROGRAM + f"program .local/bin/old 'echo old'; mkdir -p {site}; echo 'print(1)' >{site}/old.py"
    )
    on_host(workspace, PROGRAM + "program package/new 'echo new'")
    (workspace / "package/package.json").write_text('{"name": "new", "version": "1.0.0", "bin": "new"}')
    put_on_path(home / ".local/bin")
    async with Box(workspace) as box:
        await box.output(f"npm install -g --offline ./package; echo 'print(2)' >{site}/new.py")
        await box.sandbox.start()
        assert await box.output("old; new; /usr/bin/python3 -c 'import old, new'") == "old\nnew\n1\n2\n"
    assert (os.listdir(home / ".local/bin"), os.listdir(site)) == (["old"], ["old.py"])


async def test_a_kept_home_is_one_workspaces_alone(workspace, outside, either_box):
    async with either_box(workspace, persist_home=True) as box:
        await box.output(PROGRAM + "program ~/.local/bin/mine 'echo warm'")
    async with either_box(workspace, persist_home=True) as box:
        assert await box.output("mine") == "warm\n"
    async with either_box(outside, persist_home=True, read=[state_directory()]) as box:
        assert await box.output(f"grep -rs warm ~ {state_directory()}; echo none") == "none\n"


async def test_tools_that_are_open_together_keep_a_home_each(workspace):
    async with Box(workspace, persist_home=True) as first, Box(workspace, persist_home=True) as second:
        await first.output("touch ~/first")
        await second.output("test ! -e ~/first")
    async with Box(workspace) as box:
        await box.output("test ! -e ~/first")


def test_the_shell_names_itself(workspace):
    with BashTool(workspace, config=open_config()) as bash:
        assert bash.run('[[ $(printenv SHELL) == "$BASH" ]]').exit_code == 0


async def test_conda_variables_and_a_conf_beside_a_bin_are_out_of_reach(workspace, home, put_on_path):
    script = """
        program conda/envs/shop/bin/shop 'cat ~/conda/envs/shop/etc/conda/activate.d/java.sh'
        program conda/envs/shop/etc/conda/activate.d/java.sh ''; program conda/condabin/conda ''
        secret conda/{.,envs/shop,envs/billing}/conda-meta/state
        secret conda/{.,envs/billing}/etc/conda/activate.d/a.sh
        program server/bin/serve 'ls ~/server/conf'
        mkdir -p server/conf/logging; secret server/conf/users.xml
    """
    on_host(home, PROGRAM + script)
    put_on_path(home / "conda/envs/shop/bin", home / "conda/condabin", home / "server/bin")
    async with Box(workspace) as box:
        assert (
            await box.output("! grep -r heliotrope ~/conda ~/server && shop && serve")
            == "#!/bin/sh\n\nlogging\n"
        )
        assert await box.output("cat ~/conda/envs/billing/conda-meta/state") == "{}\n"
