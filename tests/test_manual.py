"""The README's loop runs as it is printed, and the manual's links lead somewhere."""

import re
from pathlib import Path

import bashward.agent
from tests.support.model_server import ModelServer, bash, reply

PROJECT = Path(__file__).parents[1]


def test_the_loop_in_the_readme_does_a_task(workspace, monkeypatch, capsys):
    [code] = re.findall(r"```python\n(.*?)```", (PROJECT / "README.md").read_text(), re.DOTALL)
    with ModelServer(reply(bash("cd /tmp")), reply(bash("pwd")), reply("Done.")) as server:
        for name, value in server.environment().items():
            monkeypatch.setenv(name, value)
        exec(code.replace("path/to/repo", str(workspace)), {})
    assert server.requests[-1].results[0]["content"] == "/tmp\n"
    assert capsys.readouterr().out == "Done.\n"


def test_the_manual_names_every_export():
    manual = "".join(page.read_text() for page in PROJECT.glob("docs/*.md"))
    exports = [*bashward.__all__, *bashward.agent.__all__]
    assert [name for name in exports if not re.search(rf"`{name}\b", manual)] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    links = [
        (page, target)
        for page in [PROJECT / "README.md", *PROJECT.glob("docs/*.md")]
        for target in re.findall(r"\]\(([\w./#-]+)\)", page.read_text())
    ]
    broken = []
    for page, target in links:
        name, _, anchor = target.partition("#")
        file = page.parent / name if name else page
        if not file.exists() or (anchor and anchor not in anchors(file)):
            broken.append(f"{page.name}: {target}")
    assert len(links) > 20
    assert broken == []


def test_the_readmes_settings_load(tmp_path):
    [text] = re.findall(r"```toml\n(.*?)```", (PROJECT / "README.md").read_text(), re.DOTALL)
    (tmp_path / "config.toml").write_text(text)
    assert "pypi.org" in bashward.Config.load(tmp_path / "config.toml").network.allow
