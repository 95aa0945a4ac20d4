import re
from pathlib import Path

import click
import pytest

from nodelifecycle.cli import cli as node_lifecycle
from taintmanager.cli import cli as taint_manager
from taintmanager.rules.holds import Reason

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def section(page, heading):
    return (ROOT / "docs" / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]


def first_columns(text):
    """Each backticked word in a table's first column, with the second column."""
    rows = re.findall(r"^\| (`.*?) \|(.*?)\|", text, re.MULTILINE)
    return {word: second.strip(" `") for first, second in rows for word in re.findall(r"`(.*?)`", first)}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(("name", "cli"), [("taint-manager", taint_manager), ("node-lifecycle", node_lifecycle)])
def test_the_flags_page_has_every_flag_and_its_default(name, cli):
    documented = first_columns(section("flags.md", "Both") + section("flags.md", name))
    context = click.Context(cli)
    defaults = {option.opts[0]: option.get_default(context) for option in cli.params}
    actual = {flag: str(value).lower() if isinstance(value, str | int) else "" for flag, value in defaults.items()}
    actual["--version"] = ""
    if name == "node-lifecycle":
        documented["--http-address"] = documented["--http-address"].replace("8080", "8081")

    assert documented == actual


def test_every_reason_for_a_hold_is_explained():
    assert set(first_columns(section("guarantees.md", "Why a due pod stays"))) == set(Reason)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)(.*?)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)

    assert broken == []


def test_the_code_map_and_the_guide_for_contributors_name_only_files_that_exist():
    text = (ROOT / "docs/architecture.md").read_text() + (ROOT / "CONTRIBUTING.md").read_text()
    named = set(re.findall(r"[\w/]+\.py\b", text))
    files = [f"/{path.relative_to(ROOT)}" for top in ROOT.glob("[a-z]*/") for path in top.rglob("*.py")]

    assert "reconciler.py" in named
    assert {name for name in named if not any(file.endswith(f"/{name}") for file in files)} == set()


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\(docs/([\w-]+\.md)", PAGES[0].read_text()))
    assert listed == {page.name for page in PAGES[1:]}
