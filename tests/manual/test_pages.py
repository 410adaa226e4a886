"""The manual holds together, and has no command that the tests leave out."""

import re
from pathlib import Path

import pytest

from guides import CLONE

PAGES = sorted([*CLONE.glob("*.md"), *CLONE.glob("docs/*.md"), *CLONE.glob("examples/*/README.md")])
FENCED = re.compile(r"^```([^\n]*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# The session `installs` does what the first does. The others need what only Arm or a kernel's build supplies.
NOT_RUN = {("README.md", "sh install"), ("docs/fvp.md", "sh fvp"), ("docs/scanning.md", "sh kvm")}
NOT_RUN |= {("docs/limits.md", "sh session")}  # Too long for the test command.
# Each has a test of its own, which supplies the setting that the tag names.
TAGGED = {("docs/sdk.md", "sh host"), ("docs/service.md", "sh service")}


def name(page):
    return str(page.relative_to(CLONE))


def links(page):
    found = re.findall(r'\]\(([^)\s]+)\)|src="(.*?)"', FENCED.sub("", page.read_text()))
    return ["".join(link) for link in found if "://" not in link[0]]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_every_link_leads_somewhere(page):
    for link in links(page):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    assert {name(page) for page in CLONE.glob("docs/*.md")} <= set(links(CLONE / "README.md"))


def test_contributing_lists_every_session():
    sessions = re.findall(r"^@nox\.session.*\n(?:@.*\n)*def (\w+)", (CLONE / "noxfile.py").read_text(), re.M)
    assert len(sessions) > 5
    page = (CLONE / "CONTRIBUTING.md").read_text()
    assert [each for each in sessions if f"`{each}`" not in page] == []


def test_every_command_is_in_a_block_that_a_test_runs():
    tests = "".join(path.read_text() for path in CLONE.glob("tests/*/test_*.py") if path != Path(__file__))
    for page in (page for page in PAGES if "examples" not in name(page)):
        for tag, text in FENCED.findall(page.read_text()):
            if tag == "sh":
                assert f'"{name(page)}"' in tests, name(page)
            elif tag.startswith("sh") or re.search(r"^(slicecheck[ -]|\./run)", text, re.MULTILINE):
                assert (name(page), tag) in NOT_RUN | TAGGED
