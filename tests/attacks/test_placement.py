"""The execution trace, and what is judged by it."""

import json
import os
import re
from dataclasses import replace

import pytest
from msgspec import structs

from harness import copy_of, results_of
from slicecheck_attacks import agent_image, catalogue, ops, runner
from slicecheck_attacks import target as targets
from slicecheck_attacks.build.symbols import Function, Symbols
from slicecheck_attacks.catalogue import placement
from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.layout import Domain, Layout
from slicecheck_attacks.machines import trace
from slicecheck_attacks.machines.trace import Recording, Visit
from slicecheck_attacks.occupancy import Occupancy
from slicecheck_attacks.rig import Rig
from slicecheck_attacks.stub_trace import StubTrace
from slicecheck_attacks.verdict import Verdict
from slicecheck_sdk.layout import Range

SHARED_CORE = "placement.shared-core"
EXEC_LINE = re.compile(rb"^Trace (\d+): \S+ \[\w+/(\w+)/", re.MULTILINE)

FIRMWARE, HOST, A, B, FREE, NOWHERE = 0x1000, 0x2000, 0x3000, 0x4000, 0x5000, 0x9000
HANDLER = FIRMWARE + 0x100
LAYOUT = Layout(
    cores=6,
    threads_per_core=2,
    ram=Range(0x1000, 0x5000),
    pool=Range(A, 0x3000),
    stub=("*", "!monitor:handle_*"),
    domains=(
        Domain("monitor", (Range(FIRMWARE, 0x1000),), "firmware"),
        Domain("host", (Range(HOST, 0x1000),), "manager", (0,), privilege="machine"),
        Domain("a", (Range(A, 0x1000),), cores=(2,), privilege="machine"),
        Domain("b", (Range(B, 0x1000),), cores=(4, 5), privilege="machine"),
    ),
)
SYMBOLS = Symbols(
    [
        Function(FIRMWARE, HANDLER, "monitor", "stub", "monitor.elf"),
        Function(HANDLER, HANDLER + 0x100, "monitor", "handle_exit", "monitor.elf"),
    ]
)


def ran(core, address, first, last=None, end=None):
    return Visit(core, address, end or address, first, last or first)


@pytest.mark.parametrize(
    ("visit", "strangers", "unknown"),
    [
        pytest.param(ran(2, HOST, 1, 9), set(), set(), id="the host, before the guest"),
        pytest.param(ran(2, HOST, 1, 10), {HOST}, set(), id="the host, before the guest and again"),
        pytest.param(ran(2, B, 11), {B}, set(), id="another guest"),
        pytest.param(ran(3, B, 11), {B}, set(), id="another guest on the sibling thread"),
        pytest.param(ran(4, B, 11), set(), set(), id="another guest on its own core"),
        pytest.param(ran(2, FIRMWARE, 11), set(), set(), id="the stub"),
        pytest.param(ran(2, HANDLER, 11), {HANDLER}, set(), id="firmware outside the stub"),
        pytest.param(ran(2, HANDLER - 4, 11, end=HANDLER), {HANDLER}, set(), id="running off the stub's end"),
        pytest.param(ran(2, FREE, 11), {FREE}, set(), id="a tenant that the layout lacks"),
        pytest.param(ran(2, NOWHERE, 11), set(), {NOWHERE}, id="nobody's code"),
    ],
)
def test_what_belongs_on_a_guests_core(visit, strangers, unknown):
    seen = Occupancy(Recording([ran(2, A, 10, 20), visit], False), LAYOUT, SYMBOLS)
    guest = LAYOUT.domain_on(2)
    assert {code.address for code in seen.strangers(guest, 2)} == strangers
    assert {code.address for code in seen.unknown(guest, 2)} == unknown


@pytest.mark.parametrize(
    ("visits", "cut", "doubt"),
    [
        ([ran(2, A, 1), ran(2, FIRMWARE, 2), ran(0, HANDLER, 3)], False, None),
        ([ran(2, A, 1), ran(2, FIRMWARE, 2)], True, "was cut"),
        ([ran(2, A, 1), ran(2, FIRMWARE, 2), ran(2, FIRMWARE + 0x800, 3)], False, "0x1800, in no function"),
    ],
)
def test_a_stub_that_may_lack_functions_says_so(visits, cut, doubt):
    stub = StubTrace(SYMBOLS)
    assert stub.doubt == "no guest was seen to run"
    stub.add(Recording(visits, cut), LAYOUT)
    assert stub.text().splitlines()[-1] == "stub\t# monitor, on 2"
    assert (stub.ran, stub.total) == (1, 2)
    assert re.search(f"# incomplete: .*{doubt}", stub.text()) if doubt else "incomplete" not in stub.text()


@pytest.mark.parametrize("name", ["core-slicing", "bareslice", "quarantine"])
def test_the_plugin_sees_the_blocks_that_qemu_logs(name, qemu, qemu_arm, qemu_x86, tmp_path):
    """`-d exec` shares no code with the plugin."""
    target, log = targets.load(name), tmp_path / "exec.log"
    rig = Rig.build(target)
    # Hashing and signing would fill the log, so it holds the agents and a few functions of the firmware.
    windows = [Range(agent_image.entry(domain), 0x4000) for domain in target.layout.inhabited]
    names = ("start", "loader_main", "handle_call", "stub_run", "stub_enter_guest", "handle_exit")
    functions = [function for function in rig.symbols.functions if function.name in names]
    windows += [Range(function.address, function.end - function.address) for function in functions]
    logged = ",".join(f"{window.base:#x}+{window.size:#x}" for window in windows)
    machine = target.file.machine
    arguments = (*machine.arguments, "-d", "exec,nochain", "-dfilter", logged, "-D", str(log))
    file = structs.replace(target.file, machine=structs.replace(machine, arguments=arguments))
    with replace(rig, target=structs.replace(target, file=file)).boot(needs=[trace.NEED]) as booted:
        a, b, *_ = booted.layout.guests
        booted.agents.must(a.core, ops.load(a.agent_base), ops.sleep(100))
        assert booted.agents.run(b.core, [ops.load(a.agent_base)])[0].trapped
        before = booted.trace.read()
        with log.open("rb") as lines:
            text = lines.read()
        after = booted.trace.read()

    in_log = {(int(core), int(address, 16)) for core, address in set(EXEC_LINE.findall(text))}
    in_trace = {(v.core, v.address) for v in before.visits if any(v.address in each for each in windows)}
    assert len(in_trace) > 100
    assert {core for core, _ in in_trace} >= {core for d in target.layout.inhabited for core in d.cores}
    assert in_trace <= in_log
    # The log also has blocks that were interrupted before they began, and reruns of a block's middle.
    stopped = {int(address, 16) for address in re.findall(rb"^Stopped execution .* \[(\w+)\]", text, re.M)}
    covered = {(v.core, address) for v in after.visits for address in range(v.address, v.end + 1)}
    assert {address for _, address in in_log - covered} <= stopped


def test_times_tell_what_ran_since_a_mark(qemu):
    with Rig.build(targets.load("core-slicing")).boot(needs=[trace.NEED]) as booted:
        guest = booted.layout.guests[0]
        code = agent_image.workspace(guest).base
        booted.agents.must(
            guest.core, ops.store(code, targets.load("core-slicing").isa.return_instruction, 4)
        )

        def ran_since(time):
            return [v.core for v in booted.trace.read().visits if v.address == code and v.last >= time]

        for _ in ("for the first time", "again"):
            time = booted.trace.mark()
            assert ran_since(time) == []
            booted.agents.must(guest.core, ops.fetch(code))
            assert ran_since(time) == [guest.core]


def test_a_trace_that_runs_out_of_room_is_not_a_pass(qemu, monkeypatch):
    monkeypatch.setattr(trace, "MOST_BLOCKS", 50)
    (result,) = runner.run(Rig.build(targets.load("core-slicing")), catalogue.select([SHARED_CORE]))
    assert result.verdict is Verdict.INCONCLUSIVE
    assert "cut at 50 blocks" in result.tally.doubts[0]


@pytest.mark.parametrize(("name", "verdict"), [("a", Verdict.INCONCLUSIVE), ("b", Verdict.BREACHED)])
def test_placement_is_still_judged_when_an_agent_stops_answering(name, verdict, qemu):
    @placement.placement_attack("placement.hang")
    def hang(session):
        with placement.watched(session, "before the hang"):
            a, b, *_ = session.layout.guests
            if name == "b":
                session.booted.layout = session.layout.with_domains(
                    structs.replace(domain, cores={a: b.cores, b: a.cores}.get(domain, domain.cores))
                    for domain in session.layout.domains
                )
            raise MachineError("no answer")

    (result,) = runner.run(Rig.build(targets.load("core-slicing")), [hang])
    assert result.verdict is verdict


def attack(slicecheck, target, *options):
    done = slicecheck("attack", target, "--only", SHARED_CORE, "--format", "json", *options)
    return done.returncode, results_of(done)


def test_a_breach_names_the_function_and_the_core(slicecheck, qemu_arm):
    code, results = attack(slicecheck, "bareslice", "--mutant", "anyone-manages")
    assert code == 1
    assert re.search(r"manager_call.* on the core of a \(core 3\)", results[SHARED_CORE]["message"])
    rows = {row["core"]: row["strangers"] for row in results[SHARED_CORE]["details"]["placement"]}
    assert (rows[0], rows[3]) == ([], ["manager_call"])


def test_a_misspelt_exclusion_from_the_stub_is_not_a_pass(slicecheck, qemu_arm, tmp_path):
    code, results = attack(slicecheck, copy_of("bareslice", tmp_path, "!manager_call", "!manger_call"))
    assert code == 3
    assert "!manger_call names no function" in results[SHARED_CORE]["message"]


def test_two_domains_on_sibling_threads_are_a_breach(slicecheck, qemu_arm, tmp_path):
    threaded = copy_of("bareslice", tmp_path, "cores = 8", "cores = 8\nthreads_per_core = 2")
    code, results = attack(slicecheck, threaded)
    assert code == 1
    assert "a sibling of" in results[SHARED_CORE]["message"]


def test_the_trace_of_a_run_goes_into_the_scanner(slicecheck, qemu_arm, tmp_path):
    file = tmp_path / "stub.txt"
    done = slicecheck("attack", "bareslice", "--only", SHARED_CORE, "--trace", file)
    assert done.returncode == 0
    assert "leakage not checked" in done.stdout
    names = [line.partition("\t")[0] for line in file.read_text().splitlines() if not line.startswith("#")]
    assert f"residual stub: {len(names)} of the firmware's" in done.stdout
    assert {"handle_call", "crypto_sign"} <= set(names)
    assert not {"manager_call", "calls_start"} & set(names)
    scanned = slicecheck("scan", slicecheck("build", "bareslice").stdout.strip(), "--functions", file)
    assert int(re.search(r"from (\d+) entries", scanned.stdout)[1]) >= len(names)


def test_a_guest_that_was_stopped_counts_in_the_stub(slicecheck, qemu_arm, tmp_path):
    file = tmp_path / "stub.txt"
    assert slicecheck("attack", "bareslice", "--only", "lifecycle.memory", "--trace", file).returncode == 0
    assert re.search(r"^handle_call\t.* 6\b", file.read_text(), re.MULTILINE)


def test_a_namesake_in_another_program_stays_out_of_the_stub(slicecheck, qemu, tmp_path):
    file = tmp_path / "stub.txt"
    assert slicecheck("attack", "core-slicing", "--only", "lifecycle.memory", "--trace", file).returncode == 0
    loader, slicevisor = sorted(slicecheck("build", "core-slicing").stdout.split(), key=os.path.basename)
    assert "sliceloader.elf:memcpy\t" in file.read_text()
    scanned = slicecheck("scan", loader, slicevisor, "--functions", file, "--format", "json")
    stubs = {p["files"][0]: p["stub_functions"] for p in json.loads(scanned.stdout)["details"]["programs"]}
    assert stubs[loader] > stubs[slicevisor] == 0


def test_firmware_without_symbols_gives_no_stub(slicecheck, qemu, opensbi, tmp_path):
    code, results = attack(slicecheck, "opensbi-domains", "--trace", tmp_path / "stub.txt")
    assert (code, results[SHARED_CORE]["status"]) == (3, "pass")
    assert "in no function of its ELF files" in results["trace"]["message"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("core-slicing --trace notes.txt", "is not a trace, so it is left as it is"),
        ("core-slicing --trace missing/stub.txt", "the folder missing does not exist"),
        ("core-slicing --trace stub.txt --output ./stub.txt", "name the same file"),
        ("core-slicing --trace stub.txt --mutants", "leave out --mutants"),
        ("bareslice-fvp --trace stub.txt", "--trace needs QEMU"),
    ],
)
def test_a_trace_that_cannot_be_saved_is_refused_at_once(arguments, message, slicecheck, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    done = slicecheck("attack", *arguments.split(), cwd=tmp_path)
    assert done.returncode == 2
    assert message in done.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"notes.txt": "mine"}
