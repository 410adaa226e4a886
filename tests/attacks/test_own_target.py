"""A user's own emulator, image, driver and attacks, outside the checkout."""

import json
import shutil
import socket
import time
from pathlib import Path

import pytest

from harness import results_of, with_status
from slicecheck_attacks.machines.console import Console

EXAMPLE = Path(__file__).parents[2] / "examples/console-firmware"
BUILD = 'build = "make"\noutputs = { monitor = "build/monitor.elf" }'
API = "import sys\nfrom slicecheck_attacks.api import *\n"
DRIVER = API + "class ExampleMonitor(ConsolePlatform):\n"

pytestmark = pytest.mark.usefixtures("qemu")


@pytest.fixture(scope="module")
def image(slicecheck):
    return Path(slicecheck("build", EXAMPLE / "target.toml").stdout.strip())


@pytest.fixture
def folder(tmp_path, image):
    """The example, as someone has it who has only its image."""
    folder = shutil.copytree(EXAMPLE, tmp_path / "mine")
    shutil.copy(image, folder)
    edit(folder / "target.toml", BUILD, 'files = { monitor = "monitor.elf" }')
    return folder


@pytest.fixture
def attack(slicecheck, folder):
    return lambda *more, only="pmp.foreign-load": slicecheck(
        "attack", folder / "target.toml", "--only", only, *more
    )


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def assert_refused(done, said):
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1), done.stderr
    assert said in done.stderr


def test_an_own_emulator_and_its_arguments(attack, folder, qemu):
    (folder / "emulate").write_text(f'#!/bin/sh\necho "$@" >>"{folder}/calls"\nexec {qemu.path} "$@"\n')
    (folder / "emulate").chmod(0o755)
    edit(folder / "target.toml", "arguments = [", 'program = "./emulate"\narguments = ["-name", "my-board", ')
    assert attack().returncode == 0
    assert "-name my-board" in (folder / "calls").read_text()


def test_a_boot_image_that_holds_the_agent(slicecheck, attack, folder):
    done = slicecheck("agent", "target.toml", "--out", "agents", "--format", "json", cwd=folder)
    agents = json.loads(done.stdout)["agents"]
    assert [(agent["entry"], agent["cores"]) for agent in agents] == [(0x80401000, [1, 2]), (0x80501000, [3])]
    edit(folder / "target.toml", "[firmware]", "[firmware]\nholds_agent = true")
    edit(folder / "target.toml", "[machine]", "[machine]\ntimeout = 1.5")
    assert attack().returncode == 3, "the harness loaded an agent itself"
    edit(folder / "target.toml", "timeout = 1.5", "")

    first, packed = agents[0]["load"], b""
    for agent in agents:
        packed = packed.ljust(agent["load"] - first, b"\0") + (folder / agent["file"]).read_bytes()
    (folder / "guests.img").write_bytes(packed)
    loader = f'"-device", "loader,file=guests.img,addr={first},force-raw=on", '
    edit(folder / "target.toml", "arguments = [", f"arguments = [{loader}")
    assert attack().returncode == 0

    edit(folder / "target.toml", "[machine]", "[machine]\ntimer_hz = 1_000_000")
    done = attack()
    assert done.returncode == 3
    assert "run `slicecheck agent`" in done.stdout


@pytest.mark.parametrize(
    ("code", "said"),
    [
        (None, "driver.py does not exist"),
        ("class (", "driver.py:1: SyntaxError"),
        ("\nimport nothing_of_the_kind", "driver.py:2: ModuleNotFoundError"),
        (API + "sys.exit(0)", "driver.py:3: SystemExit"),
        ("class ExampleMonitor: pass", "no subclass of Platform named ExampleMonitor"),
        (DRIVER + " def __init__(self): pass", "driver.py: TypeError"),
        (DRIVER + " def boot_plan(self): pass", "boot_plan must return a BootPlan"),
        (DRIVER + " def bring_up(self): self.consol", "driver.py:4: AttributeError"),
        (DRIVER + " def bring_up(self): sys.exit(0)", "driver.py:4: SystemExit"),
    ],
)
def test_a_faulty_driver(attack, folder, code, said):
    (folder / "driver.py").unlink()
    if code:
        (folder / "driver.py").write_text(code)
    assert_refused(attack(), said)


def test_a_fault_in_a_verb_costs_only_its_attack(attack, folder):
    edit(folder / "driver.py", 'self.command(f"delete {slice_id:x}")', "exit(0)")
    done = attack("--only", "manager.overlap", "--format", "json")
    results = results_of(done)
    assert (done.returncode, with_status(results, "pass")) == (3, {"pmp.foreign-load"})
    assert "SystemExit" in results["manager.overlap"]["message"]


def test_the_agents_cannot_take_the_console(attack):
    assert_refused(attack("--transport", "serial"), "which is the console")


def test_a_console_that_says_something_else_is_quoted(attack, folder):
    edit(folder / "driver.py", 'expect("> ")', 'expect("login:")')
    edit(folder / "target.toml", "[machine]", "[machine]\ntimeout = 2")
    done = attack()
    assert done.returncode == 3
    assert "to print 'login:'; it printed 'example monitor\\n> '" in done.stdout


def test_firmware_does_not_stall_on_output_that_nobody_expects():
    ours, firmware = socket.socketpair()
    with ours, firmware:
        console = Console(ours, wait_briefly)
        firmware.settimeout(30)
        firmware.sendall(b"\xff noise\r\n" * 500_000 + b"ok 1\r\nok 2\r\n")
        assert [console.expect(r"^ok (\d)\n")[1] for _ in range(2)] == ["1", "2"]


def wait_briefly(condition, what):
    assert any(condition() or time.sleep(0.01) for _ in range(3000)), what


def test_own_attacks_join_the_catalogue_and_never_pass_by_accident(attack, folder):
    (folder / "places.py").write_text("FIRST = 0x8050_0000")
    (folder / "mine.py").write_text(
        f"""{API}from places import FIRST
@attack("mine.store", "T1")
def store(s): s.attempt([trespass(s, 1, ops.store(FIRST, 1), s.layout.guests[1])])
@attack("mine.exits", "T1")
def exits(s): sys.exit(0)
@attack("mine.idle", "T1")
def idle(s): pass
"""
    )
    edit(folder / "target.toml", "[machine]", 'attacks = ["mine.py"]\n[machine]')
    done = attack("--only", "mine", "--format", "json")
    results = results_of(done)
    assert (done.returncode, with_status(results, "pass")) == (3, {"pmp.foreign-load", "mine.store"})
    assert with_status(results, "inconclusive") == {"mine.exits", "mine.idle"}
    assert "mine.py:7: SystemExit" in results["mine.exits"]["message"]


def test_own_attacks_that_share_a_function_name_all_run(attack, folder):
    (folder / "mine.py").write_text(
        f"""{API}for name in ("first", "second"):
    @attack(f"mine.{{name}}", "T1")
    def store(s): s.attempt([trespass(s, 1, ops.store(0x8050_0000, 1), s.layout.guests[1])])
"""
    )
    results = results_of(attack("--attacks", folder / "mine.py", "--only", "mine", "--format", "json"))
    assert with_status(results, "pass") >= {"mine.first", "mine.second"}


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (None, "holds no attack"),
        ('"pmp.sweep", "T1"', "id of another attack"),
        ('"sweep", "T1"', "FAMILY.NAME"),
        ('"mine.a", "T1", needs=("create")', 'needs=("create",)'),
        ('"mine.a", "T1", isa="riscv"', "names an ISA"),
        ('"mine.a"', "mine.py:3: TypeError"),
    ],
)
def test_a_wrong_attack_file(attack, folder, arguments, said):
    (folder / "mine.py").write_text(API + (f"@attack({arguments})\n" if arguments else "") + "def a(s): pass")
    assert_refused(attack("--attacks", folder / "mine.py"), said)
