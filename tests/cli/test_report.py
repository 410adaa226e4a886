import json

import click
import pytest

from slicecheck.report import text
from slicecheck.report.model import Result, report
from slicecheck.report.output import RENDERERS, finish


def report_of(*statuses):
    return report("attack", [Result(f"pmp.{status}", "target", status, "why") for status in statuses])


@pytest.mark.parametrize("output_format", RENDERERS)
@pytest.mark.parametrize(
    ("statuses", "code"),
    [
        (["pass"], 0),
        (["pass", "skip", "waived"], 0),
        (["pass", "fail"], 1),
        (["inconclusive", "fail"], 1),
        (["pass", "inconclusive"], 3),
        (["skip"], 3),
        (["waived"], 3),
        ([], 3),
    ],
)
def test_the_exit_code_is_the_same_in_every_format(statuses, code, output_format):
    with pytest.raises(click.exceptions.Exit) as stopped:
        finish(report_of(*statuses), output_format, None)
    assert stopped.value.exit_code == code


def test_json_has_the_documented_shape():
    result = {"id": "pmp.x", "subject": "s", "status": "fail", "message": "m", "details": {"probes": 96}}
    rendered = "\n".join(RENDERERS["json"](report("attack", [Result(**result)])))
    assert json.loads(rendered) == {"schema": 1, "command": "attack", "status": "fail", "results": [result]}


def test_text_puts_failures_first_with_their_reasons():
    results = [
        Result("evidence", "a.cbor", "pass", "accepted"),
        Result("evidence", "b.cbor", "fail", "rejected", {"reasons": ["wrong nonce"]}),
    ]
    assert list(map(click.unstyle, text.lines(report("verify", results)))) == [
        "FAIL  b.cbor  rejected",
        "        wrong nonce",
        "PASS  a.cbor  accepted",
        "verify: fail (1 fail, 1 pass)",
    ]


@pytest.mark.parametrize("output_format", RENDERERS)
@pytest.mark.parametrize("hostile", ["\x1b[2J", "\x9b2J", "\r", "\nPASS", "\u202e", "\udcff"], ids=ascii)
def test_names_and_messages_stay_text(tmp_path, output_format, hostile):
    def lines(name):
        result = Result(name, name, "fail", name, {"reasons": [name]})
        with pytest.raises(click.exceptions.Exit):
            finish(report("verify", [result]), output_format, tmp_path / "report")
        return (tmp_path / "report").read_bytes().decode().split("\n")

    assert len(lines(hostile)) == len(lines("plain"))
    assert all(line.isprintable() for line in lines(hostile))
