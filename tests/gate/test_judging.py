"""Waivers, pins and refusals, on made-up results."""

import tomllib
from datetime import date
from pathlib import Path

import msgspec
import pytest

from gate.tables import table, waiver
from slicecheck.gate import changes, jobs
from slicecheck.gate.file import Gate
from slicecheck.gate.judge import judge
from slicecheck.report.model import Result, report

BOARD = table("attack", target="board")


def attack(name, status, message="a read b", subject="board", **details):
    return Result(name, subject, status, message, details, "attack")


SOUND, BREACH = attack("pmp.sound", "pass"), attack("pmp.a", "fail")


def judged(tables, *parts):
    """The verdict, and the status of each result that is not a pass."""
    gate = msgspec.convert(tomllib.loads(f"version = 1\n{tables}"), Gate)
    parts = [part if isinstance(part, str) else report("attack", part) for part in parts]
    outcomes = dict(zip(jobs.plan(gate, Path()), parts, strict=True))
    whole = judge(gate, Path("slicecheck.toml"), outcomes, date(2030, 6, 15))
    return whole.status, sorted((each.id, each.status) for each in whole.results if each.status != "pass")


def test_a_waiver_holds_through_its_last_day():
    assert judged(BOARD + waiver(expires="2030-06-15"), [SOUND, BREACH]) == ("pass", [("pmp.a", "waived")])
    expired = [("pmp.a", "fail"), ("waiver-expired.pmp.a", "fail")]
    assert judged(BOARD + waiver(expires="2030-06-14"), [SOUND, BREACH]) == ("fail", expired)


@pytest.mark.parametrize(
    "change",
    [{"id": "pmp.*"}, {"subject": "*"}, {"subject": "other"}, {"failures": ["a read"]}, {"failures": ["*"]}],
)
def test_a_waiver_is_never_a_pattern(change):
    status, others = judged(BOARD + waiver(**change), [SOUND, BREACH])
    assert (status, others[0]) == ("fail", ("pmp.a", "fail"))
    assert others[1][0].startswith("waiver-unmatched")


def test_a_new_breach_by_a_waived_attack_is_red():
    worse = attack("pmp.a", "fail", reasons=["b read a"])
    assert judged(BOARD + waiver(), [SOUND, worse]) == ("fail", [("pmp.a", "fail")])
    assert judged(BOARD + waiver(failures=["b read a", "a read b"]), [SOUND, worse])[0] == "pass"


def test_a_waiver_that_is_partly_stale_is_red():
    stale = [("pmp.a", "waived"), ("waiver-unmatched.pmp.a", "fail")]
    assert judged(BOARD + waiver(failures=["a read b", "b read a"]), [SOUND, BREACH]) == ("fail", stale)


@pytest.mark.parametrize("status", ["pass", "skip", "inconclusive"])
def test_only_a_failure_is_waived(status):
    verdict, others = judged(BOARD + waiver(), [SOUND, attack("pmp.a", status)])
    assert (verdict, others[-1]) == ("fail", ("waiver-unmatched.pmp.a", "fail"))
    assert ("pmp.a", "waived") not in others


@pytest.mark.parametrize(
    ("waivers", "results"), [(waiver(), [BREACH]), ("", [attack("a", "skip")]), ("", [])]
)
def test_another_targets_pass_does_not_carry_one_that_showed_nothing(waivers, results):
    tables = BOARD + table("attack", target="other") + waivers
    status, others = judged(tables, results, [attack("pmp.a", "pass", subject="other")])
    assert status == "inconclusive"
    assert ("nothing-passed.attack", "inconclusive") in others


@pytest.mark.parametrize(
    "results", [[], [attack("pmp.a", "skip", missing="x")], [attack("pmp.a", "inconclusive", missing="x")]]
)
def test_a_pinned_attack_must_run_and_no_waiver_excuses_that(results):
    tables = table("attack", target="board", pinned=["pmp.a"])
    for extra in ("", waiver(id="pinned.pmp.a")):
        status, others = judged(tables + extra, [SOUND, *results])
        assert status == "fail"
        assert ("pinned.pmp.a", "fail") in others


def test_a_crash_is_one_inconclusive_result():
    tables = table("attack", target="board", pinned=["pmp.a"]) + waiver()
    assert judged(tables, "killed") == ("inconclusive", [("unfinished.attack", "inconclusive")])


def test_a_run_of_mutants_adds_only_what_is_new():
    tables = table("attack", target="board", mutants=True, pinned_mutants=["m"]) + waiver()
    caught = Result("m", "board", "pass", "caught", {}, "mutant")
    assert judged(tables, [SOUND, BREACH], [caught, BREACH]) == ("pass", [("pmp.a", "waived")])
    assert judged(tables, [SOUND, BREACH], [caught, attack("pmp.sound", "fail")])[0] == "fail"
    assert ("pinned.m", "fail") in judged(tables, [SOUND, BREACH], [BREACH])[1]


def test_another_breach_in_the_run_of_mutants_is_not_hidden_by_a_waiver():
    tables = table("attack", target="board", mutants=True) + waiver()
    caught = Result("m", "board", "pass", "caught", {}, "mutant")
    assert judged(tables, [SOUND, BREACH], [caught, attack("pmp.a", "fail", "b wrote a")])[0] == "fail"


def test_a_target_in_two_tables_shares_its_waivers_but_not_its_pins():
    tables = BOARD + table("attack", target="board", transport="serial", pinned=["pmp.a"]) + waiver()
    assert judged(tables, [SOUND, BREACH], [SOUND, BREACH]) == ("pass", [("pmp.a", "waived")] * 2)
    assert ("pinned.pmp.a", "fail") in judged(tables, [SOUND, BREACH], [SOUND])[1]


@pytest.mark.parametrize("refused", ["modelled", "stand-in"])
@pytest.mark.parametrize("fidelity", ["modelled", "stand-in", "enforced"])
def test_refusing_a_fidelity(refused, fidelity):
    results = [attack("pmp.b", "pass", fidelity=fidelity), attack("pmp.a", "fail", fidelity=fidelity)]
    status, others = judged(f'refuse = ["{refused}"]\n{BOARD}{waiver()}', results)
    assert (status, len(others)) == (("fail", 3) if refused == fidelity else ("pass", 1))


def test_changes_are_counted():
    before = report("gate", [SOUND, attack("pmp.a", "pass"), attack("gone", "pass"), attack("twin", "fail")])
    now = report("gate", [SOUND, BREACH, attack("twin", "fail"), attack("twin", "fail")])
    listed = changes.compared(now, before).details["changes"]
    assert [(each["id"], each["before"], each["after"]) for each in listed] == [
        ("pmp.a", "pass", "fail"),
        ("twin", None, "fail"),
        ("gone", "pass", None),
    ]
