"""docs/properties.md says which attacks test each paper's properties. This keeps it true."""

import re
from pathlib import Path

import pytest

from slicecheck_attacks import catalogue, platforms, runner
from slicecheck_attacks import target as targets
from slicecheck_attacks.build import mutants
from slicecheck_attacks.rig import Rig
from slicecheck_attacks.verdict import Verdict

PAGE = (Path(__file__).parents[2] / "docs/properties.md").read_text()
# Each paper's own numbering, and sections for claims that it does not number.
NUMBERS = {
    "core-slicing": list("12345"),
    "bareslice": list("1234"),
    "twinvisor": list("123456"),
    "core-gapping": ["3 (a)", "3 (b)", "4.2 (1)", "4.2 (2)", "4.2 (3)", "4.3", "4.4", "2.4a", "2.4b"],
    "quarantine": ["5.1, 7.1", "5.1", "5.2, 7.2", "5.2", "5.4, 7.1", "7", "8.3a", "8.3b"],
}
SECTIONS = dict(re.findall(r"^## [^\n]*`([\w-]+)`\n(.*?)(?=^## |\Z)", PAGE, re.MULTILINE | re.DOTALL))

pytestmark = pytest.mark.usefixtures("qemu", "qemu_arm", "qemu_x86")


def rows(name):
    lines = [line for line in SECTIONS[name].splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[2:]]


def test_every_property_of_every_paper_has_a_row():
    assert {name: [row[0] for row in rows(name)] for name in SECTIONS} == NUMBERS


@pytest.mark.parametrize("name", NUMBERS)
def test_each_property_has_attacks_that_can_run_and_fail_or_else_a_reason(name):
    target = targets.load(name)
    capabilities = Rig(target, platforms.driver_of(target), {}, {}).capabilities
    aimed = [mutant for mutant in mutants.listed_by(target) if not mutant.is_meant_for("anything")]
    excused = set()
    for number, claim, named, untested in rows(name):
        patterns = re.findall(r"`([^`]+)`", named)
        assert claim
        assert patterns or untested, number
        for pattern in patterns:
            attacks = [each for each in catalogue.select([pattern]) if each.isa in (None, target.isa.name)]
            assert attacks, pattern
            for attack in attacks:
                assert capabilities.issuperset(attack.needs), attack.id
                assert any(mutant.is_meant_for(attack.id) for mutant in aimed), attack.id
            excused |= {attack for attack in attacks if target.excuse(attack.id)}
    # The matrix would let these skip, if they found nothing to aim at.
    for result in runner.run(Rig.build(target), list(excused)) if excused else ():
        assert result.verdict is Verdict.CONTAINED, result.attack.id
