import pytest

from scanning import MASK, assemble, calls, lookup, refused, scan, undecodable
from slicecheck import demo_scan
from slicecheck_attacks import target as targets


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    functions = calls("entry", "middle"), calls("middle", "leaky"), lookup("leaky"), lookup("masked", MASK)
    return assemble(tmp_path_factory.mktemp("scan") / "program.o", *functions, undecodable("odd"))


def manifest(tmp_path, text):
    (tmp_path / "stub.toml").write_text(f"version = 1\n{text}")
    return "--manifest", tmp_path / "stub.toml"


def test_a_gadget_fails_with_a_witness(slicecheck, program):
    done = scan(slicecheck, program, "--entry", "entry")
    (finding,) = done.having("fail")
    details = finding["details"]
    assert (done.code, finding["id"], finding["subject"]) == (1, "bypass-load", str(program))
    assert (details["function"], details["entries"]) == ("leaky", ["entry"])
    steps = {step["role"]: step for step in details["witness"]}
    assert steps["access"]["address"] == details["address"]
    assert steps["branch"]["instruction"].lower().startswith("j")
    assert done.stub == {"entry": None, "middle": "entry", "leaky": "middle"}

    text = slicecheck("scan", program, "--entry", "entry", "--list-stub").stdout
    for part in (
        steps["access"]["instruction"],
        "program.s:",
        details["advice"],
        "3 of 5 functions",
        "called by middle",
    ):
        assert part in text


def test_a_clean_file_has_one_pass(slicecheck, program):
    done = scan(slicecheck, program, "--entry", "masked")
    assert (done.code, [result["status"] for result in done.results]) == (0, ["pass"])


def test_the_window_and_opt_in_rules_reach_the_analysis(slicecheck, program):
    assert scan(slicecheck, program, "--entry", "leaky", "--window", "1").code == 0
    done = scan(slicecheck, program, "--entry", "masked", "--rule", "unprotected-return")
    assert (done.code, done.having("fail")[0]["id"]) == (1, "unprotected-return")


def test_a_gap_is_inconclusive_until_a_manifest_accepts_that_many(slicecheck, tmp_path):
    path = assemble(tmp_path / "odd.o", undecodable("odd", 2))
    gap = 'accepted_gaps = [{function = "odd", kind = "undecoded", reason = "data", count = %d}]'
    assert scan(slicecheck, path).code == 3
    assert scan(slicecheck, path, *manifest(tmp_path, gap % 1)).code == 3
    done = scan(slicecheck, path, *manifest(tmp_path, gap % 2))
    assert (done.code, len(done.having("waived"))) == (0, 2)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ('entries = [{functions = ["leaky"], arguments = [1]}]', 0),
        ('entries = [{functions = ["lea*"], registers = ["RDI"]}]', 1),
        ('entries = [{functions = ["leaky"], arguments = [0]}, {functions = ["leaky"], arguments = []}]', 1),
        ('entries = [{functions = ["entry"]}]\nboundaries = ["leaky"]\nbudget = 2', 0),
        ('entries = [{functions = ["entry"]}]\nboundaries = ["leaky"]\nbudget = 1', 1),
        ('entries = [{functions = ["leaky"]}]\nboundaries = ["*"]', 1),
    ],
)
def test_a_manifest_sets_the_scope(slicecheck, program, tmp_path, text, code):
    assert scan(slicecheck, program, *manifest(tmp_path, text)).code == code


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('entries = [{functions = ["leakyy"]}]', "did you mean leaky?"),
        ('entries = [{functions = ["gone", "leaky", "moved"]}, {functions = ["old"]}]', "2 more: moved, old"),
        ('entries = [{functions = ["leaky"], registers = ["x0"]}]', "x0"),
        ('entries = [{functions = ["leaky"], arguments = [6]}]', "argument 6"),
        ('boundaries = ["absent"]', "absent"),
        ('fields = ["vcpu.regs"]', "vcpu"),
        ("budgett = 3", "budgett"),
        ('include = ["stub.toml"]', "includes itself"),
        ('include = ["kvn"]', "kvm-amd"),
    ],
)
def test_a_wrong_manifest_is_refused(slicecheck, program, tmp_path, text, cause):
    assert cause in refused(slicecheck, program, *manifest(tmp_path, text))


def test_objects_are_linked_and_executables_are_not(slicecheck, tmp_path):
    objects = assemble(tmp_path / "a.o", calls("entry", "leaky")), assemble(tmp_path / "b.o", lookup("leaky"))
    assert scan(slicecheck, *objects, "--entry", "entry").having("fail")[0]["subject"] == str(objects[1])

    files = [assemble(tmp_path / f"{name}.elf", lookup(name, MASK), base=0x400000) for name in ("one", "two")]
    assert [result["subject"] for result in scan(slicecheck, *files).having("pass")] == list(map(str, files))
    done = scan(slicecheck, *files, "--entry", "one")
    assert (done.code, done.having("inconclusive")[0]["subject"]) == (3, str(files[1]))


def test_only_a_trace_may_name_functions_that_are_elsewhere(slicecheck, program, tmp_path):
    listed = tmp_path / "functions"
    listed.write_text("masked\nschedule\n")
    assert "schedule" in refused(slicecheck, program, "--functions", listed)
    trace = " 0)   0.5 us    |  masked [kvm]();\n 0)   0.5 us    |  schedule();\n"
    listed.write_text(trace)
    done = scan(slicecheck, program, "--functions", listed)
    assert (done.code, done.stub) == (0, {"masked": None})
    listed.write_text("CPU:0 [LOST 12 EVENTS]\n" + trace)
    assert scan(slicecheck, program, "--functions", listed).code == 3


def test_the_reference_firmware_is_clean_only_with_its_mask():
    clean, patched = demo_scan.run(targets.load("core-slicing"))
    assert (clean.status, patched.status) == ("pass", "pass"), (clean, patched)
    assert any(line.startswith("branch") and "bus.c:" in line for line in patched.details["reasons"])
