"""Every kind of text file, as editors and Windows save it, and the slips that were once read in silence."""

import json
from functools import partial

import pytest

from fuzz import scanner, typed
from slicecheck.exits import UsageError
from slicecheck.gate import file as gate_file
from slicecheck_attacks import replay, target
from slicecheck_attacks.errors import TargetError
from slicecheck_scan import baseline, manifest, manifest_trace
from slicecheck_scan.errors import ScanError
from slicecheck_scan.interop import kasper
from slicecheck_verifier.errors import VerifierError
from slicecheck_verifier.policy.files import load_policy, policy_text
from slicecheck_verifier.testing import SliceAttester

REFUSALS = (ScanError, TargetError, UsageError, VerifierError)
COMMENT = "# café\n"
indented = partial(json.dumps, indent=2, ensure_ascii=False)
FILES = {
    "policy": (load_policy, COMMENT + policy_text(SliceAttester().policy())),
    "gate": (gate_file.load, COMMENT + typed.GATE.decode()),
    "target": (
        lambda path: target.load(str(path)).file,
        COMMENT + (target.BUILT_IN / "core-slicing.toml").read_text(),
    ),
    "manifest": (lambda path: manifest.load(str(path)), COMMENT + typed.MANIFEST.decode()),
    "replay": (replay.read, indented(typed.REPLAY | {"breach": "café"})),
    "baseline": (baseline.read, indented({"version": 1, "programs": [typed.RECORD | {"name": "café"}]})),
    "trace": (manifest_trace.read, scanner.TRACES[0].decode() + COMMENT),
    "kasper": (kasper.read, COMMENT + scanner.KASPER.decode()),
}
SAME = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "spaces": lambda text: text.replace("\n", " \t\n "),
    "no final newline": str.rstrip,
}


@pytest.fixture
def read(tmp_path):
    def read(name, text, encoding="utf-8"):
        (tmp_path / "file").write_bytes(text.encode(encoding))
        return FILES[name][0](tmp_path / "file")

    return read


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_read_alike_however_it_was_saved(read, name):
    text = FILES[name][1]
    clean = read(name, text)
    assert {form: read(name, change(text)) for form, change in SAME.items()} == dict.fromkeys(SAME, clean)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
@pytest.mark.parametrize("name", FILES)
def test_another_encoding_is_named(read, name, encoding):
    text = FILES[name][1]
    if (name, encoding) == ("kasper", "cp1252"):
        assert read(name, text, encoding) == read(name, text)
        return
    with pytest.raises(REFUSALS, match="save it as UTF-8"):
        read(name, text, encoding)


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        *((name, "version = 1", "version =\xa01", r"line 2.*found '\\xa0'") for name in list(FILES)[:4]),
        ("replay", '"seed"', "\u201cseed\u201d", r"line 5.*found '\\u201c'"),
        ("replay", '"seed": 1', '"seed": 1, "seed": 2', "a key twice"),
        ("baseline", '"gaps"', '"findings": {}, "gaps"', "a key twice"),
        ("target", "ram = {", "ram = { read_only = true,", r"unknown field `read_only` - at `\$.layout.ram`"),
        ("target", 'source = "', r'source = "\u0000', r"cannot hold '\\x00' - at `\$.firmware.source`"),
        ("target", 'kind = "msip"', 'kind = "msip "', r"at `\$.layout.devices\[\d+\].kind`"),
        ("target", 'kind = "msip", base = 0x', 'kind = "msip", base = 0xffffffffff', "outside 64 bits"),
        ("trace", "# slicecheck", "\x1b[1m# slicecheck", r"file:1 .*\\x1b\[1m"),
    ],
)
def test_a_slip_is_named(read, name, old, new, cause):
    assert old in FILES[name][1]
    with pytest.raises(REFUSALS, match=cause):
        read(name, FILES[name][1].replace(old, new, 1))


def test_kaspers_report_outlives_its_garbled_marks(read):
    text = FILES["kasper"][1]
    garbled = text.replace("REPORT", "REP?RT")
    assert read("kasper", garbled) == read("kasper", text)
    assert len(read("kasper", garbled + garbled.replace("dfs$f", "g").replace("RESTART", "")).reports) == 2
