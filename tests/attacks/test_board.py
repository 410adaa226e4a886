"""A board, played by QEMU behind a pty, and a cable that loses and damages bytes."""

import json
import sys
from contextlib import closing

import msgspec
import pytest

import stand_in_board
from harness import results_of, with_status
from slicecheck_attacks import agent_image, ops
from slicecheck_attacks import target as targets
from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.machines import frames, qemu, tree_map
from slicecheck_attacks.rig import Rig
from slicecheck_attacks.serial_target import over_serial
from slicecheck_sdk.layout import Range
from slicecheck_verifier.devicetree import Node, Tree, cells, flatten, strings
from stand_in_board import Cable, Noise

pytestmark = pytest.mark.usefixtures("qemu", "opensbi")

FETCH_AND_ADD = 0x00B5352F  # amoadd.d a0, a1, (a0)
SPIN = 0x0000006F  # j .


def as_toml(value):
    if isinstance(value, dict):
        return (
            "{"
            + ", ".join(f"{json.dumps(k)} = {as_toml(v)}" for k, v in value.items() if v is not None)
            + "}"
        )
    return (
        "[" + ", ".join(map(as_toml, value)) + "]" if isinstance(value, list | tuple) else json.dumps(value)
    )


@pytest.fixture
def cable():
    with closing(Cable()) as plugged:
        yield plugged


@pytest.fixture
def board(cable, tmp_path):
    """Writes a built-in target as the file of a board."""

    def write(name, timeout=15, **changes):
        target = over_serial(targets.load(name))
        machine = ["none" if "{" in argument else argument for argument in target.file.machine.arguments]
        (tmp_path / "board.dtb").write_bytes(qemu.device_tree(target, machine))
        port = ["-chardev", f"serial,id=port,path={cable.board_port}", "-serial", "chardev:port"]
        (tmp_path / "qemu.json").write_text(json.dumps(qemu.command_line(target, port)))
        file = msgspec.to_builtins(target.file)
        reset = [sys.executable, "-I", stand_in_board.__file__, "{contents}"]
        spec = {"port": cable.host_port, "reset": reset, "device_tree": "board.dtb", "baud": 4_000_000}
        file["machine"] |= {"timeout": timeout, "board": spec | changes}
        firmware = file["firmware"]
        firmware["source"] = str(target.locate(firmware["source"]))
        firmware["mutants"] = [str(target.locate(folder)) for folder in firmware.get("mutants", ())]
        path = tmp_path / "board.toml"
        path.write_text("".join(f"{key} = {as_toml(value)}\n" for key, value in file.items()))
        return path

    yield write
    stand_in_board.power_off(tmp_path)


@pytest.fixture
def booted(board):
    with Rig.build(targets.load(str(board("opensbi-domains", timeout=3)))).boot() as running:
        yield running


def counter_of(booted):
    guest = booted.layout.guests[0]
    address = agent_image.workspace(guest).base
    return guest.core, ops.execute(FETCH_AND_ADD, a=address, b=1)


@pytest.mark.parametrize("name", ["core-slicing", "opensbi-domains"])
def test_verdicts_survive_a_noisy_cable(slicecheck, board, cable, name):
    cable.to_board, cable.to_host = Noise(1, 1000), Noise(2, 1000)
    attacks = {"pmp.firmware-memory", "pmp.page-table", "pmp.sweep"}
    done = slicecheck("attack", board(name), *(f"--only={attack}" for attack in attacks), "--format", "json")
    assert done.returncode == 0, done.stdout
    assert with_status(results_of(done), "pass") == attacks
    assert min(cable.to_board.faults, cable.to_host.faults) > 5


def test_a_breach_survives_a_noisy_cable(slicecheck, board, cable, tmp_path):
    cable.to_board, cable.to_host = Noise(3, 1000), Noise(4, 1000)
    arguments = "--mutant", "no-lock", "--only", "pmp.foreign-load"
    done = slicecheck("attack", board("core-slicing"), *arguments, cwd=tmp_path)
    assert done.returncode == 1, done.stdout


def test_repeated_requests_run_once(booted, cable):
    core, count = counter_of(booted)
    cable.to_board = lambda data: data * 2
    cable.to_host = Noise(5, 300)
    counts = [value for size in (1, 700, 1, 1, 300) for value in booted.agents.must(core, *[count] * size)]
    assert counts == list(range(1003))
    assert cable.to_host.faults


def test_a_batch_whose_replies_are_lost_runs_once(booted, cable):
    core, count = counter_of(booted)
    decoder, lost = frames.Decoder(), []

    def lose_the_first_replies(data):
        kept = b""
        for frame in decoder.feed(data):
            if frame.kind in (frames.RUNNING, frames.OUTCOMES) and lost.count(frames.OUTCOMES) < 2:
                lost.append(frame.kind)
            else:
                kept += frame.encode()
        return kept

    cable.to_host = lose_the_first_replies
    assert booted.agents.must(core, count) == [0]
    assert booted.agents.must(core, count) == [1]
    assert set(lost) == {frames.RUNNING, frames.OUTCOMES}


def test_others_run_while_one_core_waits_and_one_never_returns(booted):
    agents, (a, b) = booted.agents, booted.layout.guests
    flag = agent_image.workspace(a).base
    agents.start(b.core, [ops.execute(SPIN)])
    agents.start(a.cores[0], [ops.await_value(flag, 7, mask=7, microseconds=2_000_000)])
    agents.must(a.cores[1], ops.sleep(100_000), ops.store(flag, 7))
    assert [outcome.value for outcome in agents.finish(a.cores[0])] == [7]
    with pytest.raises(MachineError, match="in vain"):
        agents.finish(b.core)
    assert agents.must(a.core, ops.load(flag)) == [7]


def test_a_crash_is_reported(booted):
    with pytest.raises(MachineError, match="crashed"):
        booted.agents.run(booted.layout.guests[0].core, [ops.Op(99)])


def test_a_board_that_falls_silent_is_not_alive(booted, cable):
    booted.machine.check_alive()
    cable.to_board = lambda data: b""
    with pytest.raises(MachineError, match="in vain"):
        booted.machine.check_alive()


def test_a_cable_of_nothing_but_noise_is_inconclusive(slicecheck, board, cable):
    cable.to_host = Noise(6, 1)
    done = slicecheck("attack", board("opensbi-domains", timeout=1), "--only", "pmp.foreign-load")
    assert done.returncode == 3
    assert "serial line" in done.stdout


def test_a_reset_that_does_nothing_is_inconclusive(slicecheck, board):
    assert slicecheck("attack", board("opensbi-domains"), "--only", "pmp.foreign-load").returncode == 0
    done = slicecheck("attack", board("opensbi-domains", 1, reset=["true"]), "--only", "pmp.foreign-load")
    assert done.returncode == 3
    assert "newly started agent" in done.stdout


@pytest.mark.parametrize(
    ("changes", "status", "message"),
    [
        ({"reset": ["false"]}, 3, "the reset command exited with status 1"),
        ({"port": "no-such-port"}, 2, "cannot use the port no-such-port"),
        ({"device_tree": "board.toml"}, 2, "cannot read the device tree"),
    ],
)
def test_a_wrong_board_is_named(slicecheck, board, changes, status, message):
    done = slicecheck("attack", board("opensbi-domains", **changes), "--only", "pmp.foreign-load")
    assert done.returncode == status
    assert message in done.stdout + done.stderr


def test_what_a_board_cannot_give_is_never_a_pass(slicecheck, board):
    path = board("core-slicing")
    done = slicecheck("attack", path, "--only", "attest.spliced")
    assert done.returncode == 3
    assert "there is one board" in done.stdout
    assert not Rig.build(targets.load(str(path))).capabilities & {"stop", "cache-control device"}


def test_the_memory_map_follows_ranges_and_status(tmp_path):
    narrow = {"#address-cells": cells(1), "#size-cells": cells(1)}
    devices = {
        "on": Node({"reg": cells(0x10, 8)}),
        "off": Node({"reg": cells(0x20, 8), "status": strings("disabled")}),
        "beyond": Node({"reg": cells(0x200, 8)}),
    }
    buses = {"soc": Node(narrow | {"ranges": cells(0, 0x5000, 0x100)}, devices), "i2c": Node(narrow, devices)}
    (tmp_path / "tree").write_bytes(flatten(Tree(Node(narrow, buses))))
    assert tree_map.read(tmp_path / "tree") == {Range(0x5010, 8): "on"}
