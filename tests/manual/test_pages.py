"""The manual names the public interface, and its links lead somewhere."""

import re

import bashward.agent
from tests.support.manual import PAGES, PROJECT


def test_the_manual_names_every_export():
    manual = "".join(page.read_text() for page in PROJECT.glob("docs/*.md"))
    exports = [*bashward.__all__, *bashward.agent.__all__]
    assert [name for name in exports if not re.search(rf"`{name}\b", manual)] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    links = [
        (page, target) for page in PAGES for target in re.findall(r"\]\(([\w./#-]+)\)", page.read_text())
    ]
    broken = []
    for page, target in links:
        name, _, anchor = target.partition("#")
        file = page.parent / name if name else page
        if not file.exists() or (anchor and anchor not in anchors(file)):
            broken.append(f"{page.name}: {target}")
    assert len(links) > 20
    assert broken == []


def test_the_readme_leads_to_every_page():
    readme = (PROJECT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_every_page_that_the_code_names_exists():
    files = [*PROJECT.glob("src/**/*.py"), *PROJECT.glob("src/**/*.bash"), *PROJECT.glob("examples/*/*.ts")]
    files += [file for file in PROJECT.glob("scripts/*") if file.is_file()]
    named = {name for file in files for name in re.findall(r"docs/[\w-]+\.md", file.read_text())}
    assert len(named) > 10
    assert [name for name in named if not (PROJECT / name).exists()] == []
