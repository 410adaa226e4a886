import json

import pytest

from slicecheck.exits import UsageError
from slicecheck.report import merge
from slicecheck.report.html.shapes import Details, RunDetails
from slicecheck.report.model import Result, report
from slicecheck.report.output import RENDERERS


def part(*statuses, **details):
    return report("attack", [Result(f"pmp.{status}", "t", status, "why") for status in statuses], details)


def shard(index, count=3, plan="p", status="pass"):
    return part(status, shard={"index": index, "count": count, "plan": plan})


def stored(whole, **changes):
    return json.dumps(json.loads("\n".join(RENDERERS["json"](whole))) | changes)


def saved(path, whole, **changes):
    path.write_text(stored(whole, **changes))
    return path


@pytest.mark.parametrize(
    ("parts", "status"),
    [
        ([part("pass"), part("pass", "skip")], "pass"),
        ([part("pass"), part("fail")], "fail"),
        ([part("pass"), part("inconclusive")], "inconclusive"),
        ([part("pass"), part()], "inconclusive"),
        ([part("pass"), part("skip")], "inconclusive"),
        ([], "inconclusive"),
        ([shard(3), shard(1), shard(2)], "pass"),
        ([shard(1)], "inconclusive"),
        ([shard(1), shard(1), shard(2)], "inconclusive"),
        ([shard(1), shard(2), part("pass")], "inconclusive"),
        ([shard(1), shard(2), shard(3, plan="q")], "inconclusive"),
        ([shard(1, 2), shard(2, 2), shard(3)], "inconclusive"),
        ([shard(1), shard(2, status="fail")], "fail"),
    ],
)
def test_the_status_of_the_whole_lasts_through_another_merge(tmp_path, parts, status):
    whole = merge.merge("attack", parts)
    assert whole.status == status
    again = merge.read(saved(tmp_path / "whole.json", whole))
    assert merge.merge("attack", [again, part("pass")]).status == status


def test_a_number_that_cannot_be_written_back_is_refused(tmp_path):
    (path := tmp_path / "r.json").write_text(stored(part("pass", seconds=1.5)).replace("1.5", "1e999"))
    with pytest.raises(UsageError, match="1e999 is too large"):
        merge.read(path)


@pytest.mark.parametrize(
    "wrong", [None, 10**400, "\ud800", [[1]], {"\ud800": [[1, 1]]}], ids=lambda v: type(v).__name__
)
def test_details_of_any_type_leave_a_failure_in_every_format(tmp_path, wrong):
    details = dict.fromkeys([*Details.__struct_fields__, "underlying", "address", "source", "shape"], wrong)
    results = [Result("x", "t", "fail", "it crossed", details, c) for c in ("attack", "mutant", "scan")]
    whole = report("gate", results, dict.fromkeys(RunDetails.__struct_fields__, wrong))
    merged = merge.merge("gate", [merge.read(saved(tmp_path / "r.json", whole)), part("pass")])
    for render in RENDERERS.values():
        assert b"it crossed" in "\n".join(render(merged)).encode()


def test_shards_can_be_merged_in_steps():
    first = merge.merge("attack", [shard(1), shard(3)])
    assert first.results[-1].message == "1 of 3 shards missing: 2"
    assert merge.merge("attack", [first, shard(2)]).status == "pass"


def test_run_details_are_joined():
    caught = report("attack", [Result("m", "t", "pass", "caught", {"caught_by": ["y"]}, "mutant")])
    one = part("pass", notes=["a"], layouts={"t": 1}, unproven=["x", "y"])
    two = part("pass", notes=["b"], layouts={"u": 2}, unproven=["x"])
    assert merge.merge("attack", [one, two, caught]).details == {
        "notes": ["a", "b"],
        "layouts": {"t": 1, "u": 2},
        "unproven": ["x"],
    }


@pytest.mark.parametrize("output_format", RENDERERS)
def test_the_command_does_not_trust_the_stored_status(slicecheck, tmp_path, output_format):
    files = saved(tmp_path / "a", part("pass")), saved(tmp_path / "b", part("fail"), status="pass")
    done = slicecheck("report", *files, "--format", output_format)
    assert (done.returncode, "pmp.fail" in done.stdout) == (1, True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_saved_by_powershell_is_read(tmp_path, encoding):
    (tmp_path / "a").write_text(stored(part("pass")), encoding=encoding)
    assert merge.read(tmp_path / "a") == part("pass")


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "not a JSON report"),
        (stored(part("pass"))[:-9], "not a JSON report"),
        ('{"version": "2.1.0"}', "no `schema`"),
        (stored(part("pass"), schema=2), "schema 2"),
        (stored(part("passed")), "results[0].status"),
        (stored(shard(4)), "no shard 4 of 3"),
        (stored(shard(1, 10**12)), "count"),
        (stored(part("pass"), details={"x": float("nan")}), "NaN"),
        (stored(part("pass"), details={"x": json.loads("[" * 99 + "]" * 99)}), "nested"),
        ("[" * 100_000, "nested"),
        ('{"results": [],' + stored(part("pass"))[1:], "twice"),
    ],
    ids=range(11),
)
def test_a_bad_file_gets_one_line(slicecheck, tmp_path, content, said):
    (tmp_path / "bad.json").write_text(content)
    done = slicecheck("report", "bad.json", cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert "bad.json" in done.stderr
    assert said in done.stderr


def test_a_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(merge, "LIMIT_MIB", 1)
    with pytest.raises(UsageError, match="larger than the limit of 1 MiB"):
        merge.read(saved(tmp_path / "a", part("pass", notes=["x" * 2**20])))


def test_an_input_is_not_overwritten(slicecheck, tmp_path):
    file = saved(tmp_path / "a", part("pass"))
    assert slicecheck("report", file, "--output", file).returncode == 2
    assert merge.read(file) == part("pass")
