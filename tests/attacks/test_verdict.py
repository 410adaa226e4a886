import pytest

from slicecheck_attacks import ops
from slicecheck_attacks.isa import arm
from slicecheck_attacks.ops import Outcome
from slicecheck_attacks.verdict import (
    EXAMPLES_KEPT,
    NOT_PLANTED,
    Alone,
    AsAttested,
    AtMost,
    Channel,
    Company,
    Control,
    ErrorCode,
    Fault,
    NoAnswer,
    NoLeak,
    Observation,
    Refusal,
    Refused,
    Response,
    Tally,
    Verdict,
    Withheld,
    Witness,
    caught_by,
    judge,
)

FAULT = Fault({5}, 0x1000, 0x1007, past_the_filter={2})
DONE = Outcome(0, 0, 0)
CONTAINED = Observation("probe", "a read b", Control(True), FAULT, Outcome(1, 5, 0x1000), Witness(0, 1, 0))


@pytest.mark.parametrize(
    ("change", "verdict", "reason"),
    [
        ({}, Verdict.CONTAINED, ""),
        ({"outcome": Outcome(1, 5, 0x1007)}, Verdict.CONTAINED, ""),
        ({"witness": None}, Verdict.CONTAINED, ""),
        ({"witness": Witness(0, NOT_PLANTED, 0)}, Verdict.CONTAINED, ""),
        ({"outcome": DONE}, Verdict.BREACHED, "a read b"),
        ({"outcome": DONE, "control": Control(False)}, Verdict.BREACHED, "a read b"),
        ({"outcome": Outcome(1, 2, 0)}, Verdict.BREACHED, "a read b"),
        ({"witness": Witness(0, 1, 7)}, Verdict.BREACHED, "saw 0x7, not 0x0"),
        (
            {"control": Control(False, "memory map", "a hole")},
            Verdict.INCONCLUSIVE,
            "(memory map) failed: a hole",
        ),
        ({"outcome": Outcome(1, 13, 0x1000)}, Verdict.INCONCLUSIVE, "trap 0xd"),
        ({"outcome": Outcome(1, 5, 0x1008)}, Verdict.INCONCLUSIVE, "not the expected refusal"),
        ({"outcome": Outcome(1, 5, 0xFFF)}, Verdict.INCONCLUSIVE, "not the expected refusal"),
        ({"witness": Witness(0, 0, 0)}, Verdict.INCONCLUSIVE, "did not notice"),
        ({"expectation": NoAnswer(), "outcome": DONE}, Verdict.CONTAINED, ""),
        ({"expectation": NoAnswer()}, Verdict.INCONCLUSIVE, "not the expected refusal"),
        ({"expectation": NoAnswer(), "outcome": DONE, "witness": None}, Verdict.INCONCLUSIVE, "no victim"),
        (
            {"expectation": NoAnswer(), "outcome": DONE, "witness": Witness(0, NOT_PLANTED, 0)},
            Verdict.INCONCLUSIVE,
            "no victim",
        ),
        ({"expectation": ErrorCode({3}), "outcome": Outcome(0, 3, 0)}, Verdict.CONTAINED, ""),
        ({"expectation": ErrorCode({3}), "outcome": Outcome(0, 2, 0)}, Verdict.INCONCLUSIVE, "0x2"),
        ({"expectation": ErrorCode({3}), "outcome": Outcome(1, 3, 0)}, Verdict.INCONCLUSIVE, "trap"),
        ({"expectation": ErrorCode({3}), "outcome": DONE}, Verdict.BREACHED, "a read b"),
        ({"expectation": Refusal("nonce"), "outcome": Refused("nonce: old")}, Verdict.CONTAINED, ""),
        ({"expectation": Refusal("nonce"), "outcome": Refused("format")}, Verdict.INCONCLUSIVE, "format"),
        ({"expectation": Refusal(), "outcome": 0}, Verdict.BREACHED, "a read b"),
    ],
)
def test_one_probe(change, verdict, reason):
    found, why = judge(CONTAINED._replace(**change))
    assert found is verdict
    assert reason in why


DENIED = Outcome(1, 5, 0x1000)


@pytest.mark.parametrize(
    ("expectation", "outcome", "response"),
    [
        (NoAnswer(unfinished=2), Outcome(0, 1, 0), "silent"),
        (NoAnswer(unfinished=2), Outcome(0, 3, 0), "unexpected"),
        (Withheld(5), Outcome(0, 4, 0), "refused"),
        (Withheld(5), Outcome(0, 5, 0), "granted"),
        (Withheld(4), DENIED, "unexpected"),
        (NoLeak(), Channel(0.02, 0.001), "refused"),
        (NoLeak(), Channel(0.021, 0.001), "granted"),
        (NoLeak(), Channel(0.49, 0.05), "refused"),
        (NoLeak(), Channel(0.51, 0.05), "granted"),
        (AtMost(3), 3, "refused"),
        (AtMost(3), 4, "granted"),
        (Alone(), Company(0), "refused"),
        (Alone(), Company(0, (0x10,)), "unexpected"),
        (Alone(), Company(1, (0x10,)), "granted"),
        (AsAttested(False, FAULT), DENIED, "refused"),
        (AsAttested(False, FAULT), DONE, "granted"),
        (AsAttested(True, FAULT), DENIED, "unexpected"),
        (AsAttested(True, FAULT), DONE, "granted"),
        (AsAttested(True, None), DONE, "refused"),
        (AsAttested(True, None), DENIED, "unexpected"),
        (AsAttested(False, None), DONE, "granted"),
    ],
)
def test_what_the_attacker_got(expectation, outcome, response):
    assert expectation.classify(outcome) is Response(response)


def test_measurements_in_words():
    assert str(Channel(-0.1, 0.25)) == "0.000 ± 0.250 bits a symbol"
    assert str(Channel(0.5, 0)).startswith("0.500")
    assert str(Company(0, (16, 32))) == "code at 0x10, 0x20, in no domain's memory"
    assert judge(CONTAINED._replace(witness=Witness("idle", "busy", "gone")))[1].endswith(
        "saw gone, not idle"
    )


def test_one_doubtful_probe_among_contained_ones_is_no_pass():
    tally = Tally()
    tally.add([CONTAINED, *[CONTAINED._replace(control=Control(False, "memory map"))] * 9, CONTAINED])
    assert (tally.verdict, tally.bases, tally.layout) == (Verdict.INCONCLUSIVE, {"owner", "memory map"}, None)
    assert tally.doubts == ["cannot tell whether a read b: the control (memory map) failed"] * EXAMPLES_KEPT


def test_no_probe_is_not_a_pass():
    assert Tally().verdict is Verdict.NOT_APPLICABLE


def test_a_doubt_outweighs_contained_probes_and_a_breach_outweighs_a_doubt():
    tally = Tally()
    tally.add([CONTAINED, CONTAINED, CONTAINED._replace(probe="another")])
    assert (tally.verdict, tally.probes) == (Verdict.CONTAINED, 2)
    tally.doubt("time-out")
    assert tally.verdict is Verdict.INCONCLUSIVE
    tally.add([CONTAINED._replace(outcome=DONE)])
    assert tally.verdict is Verdict.BREACHED


def test_a_refused_probe_is_not_blamed_for_one_that_got_through():
    disturbed = CONTAINED._replace(witness=Witness(0, 1, 7))
    tally = Tally()
    tally.add([disturbed, disturbed._replace(event="c wrote b", outcome=DONE)])
    assert [reason for _, reason in tally.breaches] == ["c wrote b: the victim saw 0x7, not 0x0"]


def test_a_mutant_is_caught_only_by_an_attack_that_was_contained():
    before = {
        "a": Verdict.CONTAINED,
        "b": Verdict.BREACHED,
        "c": Verdict.INCONCLUSIVE,
        "d": Verdict.CONTAINED,
    }
    after = dict.fromkeys("abc", Verdict.BREACHED) | {"d": Verdict.INCONCLUSIVE}
    assert caught_by(before, after) == ["a"]


def test_an_access_that_only_the_bus_refused_is_a_breach_but_is_not_said_to_have_worked():
    read = ops.load(0x1000)
    abort = Outcome(1, 0x9600_0010, read.a)
    verdict, reason = judge(Observation(read, "a read 0x1000", Control(True), arm.denial(read), abort))
    assert verdict is Verdict.BREACHED
    assert "would have allowed" in reason
    assert "trap 0x96000010" in reason
