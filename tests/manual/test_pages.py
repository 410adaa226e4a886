"""The manual holds together, and has no command that the tests leave out."""

import json
import re
import subprocess
import sys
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


def test_the_help_and_the_pages_name_the_sessions_that_exist():
    def output(*command):
        return subprocess.run(command, cwd=CLONE, capture_output=True, text=True, check=True).stdout

    sessions = json.loads(output(sys.executable, "-m", "nox", "--list", "--json", "-k", "not no_such_word"))
    # The first follows others, and `run` itself does the second.
    jobs = {each["name"] for each in sessions} - {"matrix-report"} | {"tf-a"}
    helped = re.findall(r"\./run ([\w-]+)(?: \| (\w+))?", output(CLONE / "run", "--help"))
    assert {job for pair in helped for job in pair if job} == jobs
    rows = re.findall(r"^\| (`.*?) \|", (CLONE / "CONTRIBUTING.md").read_text(), re.MULTILINE)
    assert set(re.findall(r"`(.*?)`", " ".join(rows))) == jobs
    for page in PAGES:
        assert set(re.findall(r"\./run ([a-z][\w-]*)", page.read_text())) <= jobs, name(page)


def test_every_command_is_in_a_block_that_a_test_runs():
    tests = "".join(path.read_text() for path in CLONE.glob("tests/*/test_*.py") if path != Path(__file__))
    for page in (page for page in PAGES if "examples" not in name(page)):
        for tag, text in FENCED.findall(page.read_text()):
            if tag == "sh":
                assert f'"{name(page)}"' in tests, name(page)
            elif tag.startswith("sh") or re.search(r"^(slicecheck[ -]|\./run)", text, re.MULTILINE):
                assert (name(page), tag) in NOT_RUN | TAGGED
