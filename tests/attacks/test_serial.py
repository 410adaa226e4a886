"""The built-in targets over QEMU's UART, and the frames that carry their batches."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import copy_of, results_of, with_status
from slicecheck_attacks.machines import frames
from slicecheck_attacks.machines.frames import Frame

pytestmark = pytest.mark.usefixtures("qemu", "opensbi")
seeded = settings(derandomize=True, max_examples=50, deadline=None)


@pytest.mark.parametrize("target", ["core-slicing", "opensbi-domains"])
def test_the_whole_catalogue_gives_the_same_verdicts_over_serial(slicecheck, tmp_path, target):
    usual, results = (
        results_of(slicecheck("attack", target, *transport, "--format", "json", cwd=tmp_path))
        for transport in ((), ("--transport", "serial"))
    )
    assert results.keys() == usual.keys()
    assert not [result for name, result in results.items() if result["status"] != usual[name]["status"]]
    assert {"pmp.foreign-store", "pmp.page-table", "ipi.foreign-msip"} <= with_status(results, "pass")


@pytest.mark.parametrize(
    ("mutant", "attack"), [("no-lock", "pmp.foreign-load"), ("page-too-large", "pmp.foreign-store")]
)
def test_a_mutant_is_breached_over_serial(slicecheck, tmp_path, mutant, attack):
    arguments = "--transport", "serial", "--mutant", mutant, "--only", attack, "--format", "json"
    done = slicecheck("attack", "core-slicing", *arguments, cwd=tmp_path)
    assert done.returncode == 1
    assert with_status(results_of(done), "fail") == {attack}


def test_a_serial_target_must_share_its_uart(slicecheck, tmp_path):
    path = copy_of("opensbi-domains", tmp_path, "[machine]", '[machine]\ntransport = "serial"')
    done = slicecheck("attack", path)
    assert done.returncode == 2
    assert "needs the first device of kind uart" in done.stderr


@seeded
@given(st.lists(st.tuples(*[st.integers(0, 2**64 - 1)] * 5), max_size=40))
def test_records_survive_packing(records):
    unpacked = []
    for first, body in frames.bodies(records):
        assert first == len(unpacked)
        assert len(body) <= frames.BODY_LIMIT
        unpacked += frames.records(body, 5)
    assert unpacked == records


@seeded
@given(st.binary(max_size=frames.BODY_LIMIT), st.binary(max_size=2000))
def test_a_frame_is_found_among_noise(body, noise):
    frame, decoder = Frame(frames.OUTCOMES, 0x7E, 0x7D5E, 0x5D7D7E7D, body), frames.Decoder()
    stream = noise + frame.encode() + noise
    assert [found for at in range(0, len(stream), 7) for found in decoder.feed(stream[at : at + 7])] == [
        frame
    ]


def test_no_frame_with_a_flipped_bit_is_taken():
    wire = Frame(frames.OUTCOMES, 1, 2, 3, b"~}abc").encode()
    for bit in range(8 * len(wire)):
        damaged = (int.from_bytes(wire) ^ 1 << bit).to_bytes(len(wire))
        assert not list(frames.Decoder().feed(damaged))


@pytest.mark.parametrize("body", [b"\2", b"\2\x80", b"\2" + b"\xff" * 9 + b"\2", b"\2" + b"\x80" * 11])
def test_a_word_that_is_cut_short_or_too_wide_is_not_read(body):
    with pytest.raises(ValueError, match="a word"):
        list(frames.records(body, 3))
