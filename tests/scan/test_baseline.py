import pytest

from scanning import MASK, assemble, calls, function, lookup, refused, scan, undecodable
from slicecheck_scan.names import plain_name

KNOWN = lookup("known"), undecodable("odd")


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return assemble(tmp_path_factory.mktemp("old") / "old.o", *KNOWN, lookup("guarded", MASK))


@pytest.fixture(scope="module")
def baseline(slicecheck, old):
    path = old.with_name("baseline.json")
    assert scan(slicecheck, old).code == 1
    assert scan(slicecheck, old, "--write-baseline", path).code == 0
    return path


def test_it_survives_other_code_addresses_and_names(slicecheck, baseline, tmp_path):
    functions = (
        calls("added"),
        lookup("guarded", "lfence"),
        undecodable("odd"),
        lookup("known.isra.0", "", "nop"),
    )
    done = scan(slicecheck, assemble(tmp_path / "new.elf", *functions, base=0x400000), "--baseline", baseline)
    assert (done.code, done.functions("waived")) == (0, {"known.isra.0", "odd"})
    assert done.programs[0]["changes"]["joined_stub"] == ["added"]


@pytest.mark.parametrize("option", ["--baseline", "--compare"])
def test_removing_a_mask_fails(slicecheck, old, baseline, tmp_path, option):
    new = assemble(tmp_path / "new.o", *KNOWN, lookup("guarded"))
    done = scan(slicecheck, new, option, baseline if option == "--baseline" else old)
    assert (done.code, done.functions("fail")) == (1, {"guarded"})
    assert {result["id"] for result in done.having("fail")} == {"bypass-load", "removed-mitigation"}


def test_a_mitigation_that_moved_is_listed_and_does_not_fail(slicecheck, baseline, tmp_path):
    new = assemble(tmp_path / "new.o", *KNOWN, calls("guarded", "inner"), lookup("inner", MASK))
    done = scan(slicecheck, new, "--baseline", baseline)
    assert (done.code, done.functions("skip")) == (0, {"guarded"})


def test_one_more_of_the_same_is_not_accepted(slicecheck, baseline, tmp_path):
    load = "cmp $16, %{0}\njae 1f\nlea table(%rip), %rcx\nmov (%rcx,%{0},8), %rax\n1:\n".format
    twice = function("known", load("rdi") + load("rsi") + "ret")
    new = assemble(tmp_path / "new.o", twice, undecodable("odd", 2), lookup("guarded", MASK))
    done = scan(slicecheck, new, "--baseline", baseline)
    assert (done.code, done.functions("fail"), done.functions("inconclusive")) == (1, {"known"}, {"odd"})


def test_one_executable_does_not_excuse_another(slicecheck, tmp_path):
    def build(folder, *protections):
        pairs = zip(("a", "b"), protections, strict=True)
        return [assemble(tmp_path / folder / f"{n}.elf", lookup("f", p), base=0x400000) for n, p in pairs]

    scan(slicecheck, *build("old", "", MASK), "--write-baseline", tmp_path / "baseline")
    new = build("new", MASK, "")
    done = scan(slicecheck, *reversed(new), "--baseline", tmp_path / "baseline")
    assert {result["subject"] for result in done.having("fail")} == {str(new[1])}


def test_other_files_are_neither_read_as_baselines_nor_overwritten(slicecheck, old, tmp_path):
    before = old.read_bytes()
    assert "left as it is" in refused(slicecheck, old, "--write-baseline", old)
    assert old.read_bytes() == before
    (tmp_path / "later").write_text('{"version": 2}')
    assert "version 2" in refused(slicecheck, old, "--baseline", tmp_path / "later")


@pytest.mark.parametrize(
    "name", ["f", "f.isra.0", "f.part.1.constprop.0", "f.llvm.123", "x86.c:f", "x86.c:f#2"]
)
def test_plain_names(name):
    assert plain_name(name) == "f"
