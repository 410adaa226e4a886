"""From the trace of `quarantine` to the scanner."""

import json

import pytest

import guides
from harness import results_of, with_status

GADGETS = guides.CLONE / "fixtures/slicecheck_fixtures/gadgets"

pytestmark = pytest.mark.usefixtures("qemu_x86")


@pytest.fixture
def trace_and_scan(slicecheck, tmp_path):
    """The scan gets no entry but the trace's. Gives the attacks, the traced names and the scan."""

    def run(*mutant):
        file = tmp_path / "stub.txt"
        attacked = slicecheck(
            "attack", "quarantine", "--only=placement.exits", *mutant, "--trace", file, "--format=json"
        )
        names = {line.split()[0] for line in file.read_text().splitlines() if not line.startswith("#")}
        assert json.loads(attacked.stdout)["details"]["stubs"]["quarantine"]["ran"] == len(names)
        elf = slicecheck("build", "quarantine", *mutant).stdout.splitlines()[-1]
        scanned = slicecheck("scan", elf, "--functions", file, "--budget=6", "--format=json")
        return attacked, names, scanned

    return run


def test_the_reference_has_a_small_clean_stub(trace_and_scan):
    attacked, names, scanned = trace_and_scan()
    assert (attacked.returncode, scanned.returncode) == (0, 0)
    assert names == {"stub_run", "stub_enter_guest", "stub_wake"}
    (program,) = json.loads(scanned.stdout)["details"]["programs"]
    assert {member["function"] for member in program["stub"]} == names
    assert program["functions"] > 10 * len(names)


def test_a_local_exit_breaches_placement_and_breaks_the_budget(trace_and_scan):
    attacked, names, scanned = trace_and_scan("--mutant=local-exit")
    assert with_status(results_of(attacked), "fail") == {"placement.exits"}
    assert "handle_exit" in names
    assert "budget" in with_status(results_of(scanned), "fail")


def test_a_gadget_in_the_stub_passes_placement_and_fails_the_scan(trace_and_scan):
    attacked, _, scanned = trace_and_scan("--mutant", GADGETS / "stub-table.patch")
    assert (attacked.returncode, scanned.returncode) == (0, 1)
    results = results_of(scanned)
    assert with_status(results, "fail") == {"bypass-load"}
    assert results["bypass-load"]["details"]["function"] == "stub_run"


def test_a_manifest_narrows_the_arguments_of_a_traced_helper_and_of_nothing_else(slicecheck, tmp_path):
    elf = slicecheck("build", "quarantine", "--mutant", GADGETS / "stub-table.patch").stdout.splitlines()[-1]
    trace, manifest = tmp_path / "stub.txt", tmp_path / "manifest.toml"
    trace.write_text("# slicecheck trace, version 1\nstub_run\nstub_wake\n")

    def scan_with_no_arguments_for(function):
        manifest.write_text(
            f'version = 1\nguest_registers = false\n[[entries]]\nfunctions = ["{function}"]\narguments = []\n'
        )
        return slicecheck("scan", elf, "--functions", trace, "--manifest", manifest).returncode

    assert (scan_with_no_arguments_for("stub_wake"), scan_with_no_arguments_for("stub_run")) == (1, 0)


def test_a_trace_that_may_lack_functions_gives_no_clean_scan(slicecheck, tmp_path):
    file = tmp_path / "stub.txt"
    file.write_text("# slicecheck trace, version 1\n# incomplete: it was cut\nstub_wake\t# monitor, on 2\n")
    done = slicecheck("scan", slicecheck("build", "quarantine").stdout.splitlines()[-1], "--functions", file)
    assert done.returncode == 3
    assert "may lack functions: it was cut" in done.stdout


def test_the_guide_works_as_written(tmp_path):
    guide = tmp_path / "guide.md"
    guide.write_text((guides.CLONE / "docs/placement.md").read_text().partition("## From a trace")[2])
    assert "scan: pass" in guides.follow(guide, tmp_path)[2]
