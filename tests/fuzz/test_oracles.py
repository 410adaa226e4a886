"""A short seeded run of each fuzzer finds nothing, and finds a bug that is planted in what it tests."""

import json
import shutil

import pytest
from msgspec.structs import replace

from fuzz import engine, scanner
from fuzz.catalogue import FUZZERS
from fuzz.engine import Fuzzer, Tally
from native import build
from native.conftest import driver_program, gcc  # noqa: F401
from slicecheck.gate import file as gate_file
from slicecheck.report import model
from slicecheck_attacks import typed_files
from slicecheck_attacks.machines import frames, mailbox
from slicecheck_scan import baseline, manifest, manifest_trace
from slicecheck_scan.interop import kasper
from slicecheck_scan.load import elf
from slicecheck_verifier import chain, devicetree, key_forms
from slicecheck_verifier.keys import PublicKey
from slicecheck_verifier.policy import files
from slicecheck_verifier.testing import Signer

QUICK_RUNS, MOST_RUNS = 150, 5000


def known_keys(kind, parse):
    return lambda text: {key: value for key, value in parse(text).items() if key in kind.__struct_fields__}


def any_checksum(_self, wire):
    plain = wire.strip(frames.FLAG).replace(frames.ESCAPED_FLAG, frames.FLAG)
    if len(plain) >= frames.HEADER.size + frames.CHECKSUM.size:
        yield frames.Frame(
            *frames.HEADER.unpack_from(plain), plain[frames.HEADER.size : -frames.CHECKSUM.size]
        )


def without_waiting(self, core):
    start = self._slots[core] + mailbox.OUTCOMES
    return self._ram[start : start + 72]


def any_total(blob, parse=devicetree.parse):
    return parse(blob[:4] + len(blob).to_bytes(4) + blob[8:])


PLANTED = {
    "evidence": (chain, "_holds", lambda *_: True),
    "signed-claims": ("slicecheck_verifier.rules.findings.check_isolation", lambda *_: []),
    "agent-serial": (frames.Decoder, "feed", any_checksum),
    "agent-mailbox": (mailbox.Mailbox, "collect", without_waiting),
    "corim": (PublicKey, "verifies", lambda *_: True),
    "key": (key_forms, "_keys_in_text", lambda _: [key_forms._binary_key(Signer().public.point)]),
    "device-tree": (devicetree, "parse", any_total),
    "policy": (files, "parse_toml", known_keys(files.PolicyFile, files.parse_toml)),
    "target": (typed_files, "_check_rest", lambda *_: None),
    "manifest": (manifest, "parse_toml", known_keys(manifest.Manifest, manifest.parse_toml)),
    "gate": (gate_file, "load_tables", lambda *a: replace(files.load_tables(*a), timeout_seconds=60)),
    "replay": (typed_files, "_check_rest", lambda *_: None),
    "baseline": (baseline, "parse_json", json.loads),
    "report": (model, "overall", lambda _: "pass"),
    "elf": (elf, "_identify", lambda *_: "x86-64"),
    "kasper": (kasper, "_STARTS", {"BEGIN REPORT"}),
    "trace": (
        manifest_trace,
        "read_lines",
        lambda path, read=manifest_trace.read_lines: map(str.lower, read(path)),
    ),
}


def finds(fuzzer, kind):
    tally = Tally()
    return any(engine.run_seeded(fuzzer, 25, seed, tally).outcomes[kind] for seed in range(MOST_RUNS // 25))


def made(name, folder, program):
    if name == "elf":
        return scanner.elf_files(folder, ["x86_64"])  # tests/scan damages the files of each ISA.
    return FUZZERS[name](folder, program)


@pytest.mark.parametrize("name", FUZZERS)
def test_a_short_run_finds_nothing_until_a_bug_is_planted(name, tmp_path, request, monkeypatch):
    fuzzer = made(name, tmp_path, lambda: request.getfixturevalue("driver_program"))
    assert {engine.attempt(fuzzer, seed, Tally()) for seed in fuzzer.seeds} == {"accepted"}
    tally = engine.run_seeded(fuzzer, QUICK_RUNS)
    assert not tally.findings
    assert 0 < tally.outcomes["accepted"] <= QUICK_RUNS == tally.outcomes.total()
    if not name.startswith("firmware"):
        monkeypatch.setattr(*PLANTED[name])
        assert finds(fuzzer, "false accept")


def test_bugs_planted_in_the_firmware_are_found(gcc, tmp_path, monkeypatch):  # noqa: F811
    common = shutil.copytree(build.COMMON, tmp_path / "common")
    for file, check in (
        ("validate.c", "one->cores & other->cores"),
        ("bus.c", "message->index != 0"),
        ("bus.c", "index >= SLICE_REGISTERS"),
    ):
        source = (common / file).read_text()
        weakened = source.replace(f"if ({check})", "if (0)")
        assert weakened != source
        (common / file).write_text(weakened.replace("&= SLICE_REGISTERS - 1", "&= ~0u"))
    monkeypatch.setattr(build, "COMMON", common)
    build.build_driver(gcc, tmp_path / "driver")
    requests, bus = (
        made(f"firmware-{name}", None, lambda: tmp_path / "driver") for name in ("requests", "bus")
    )
    assert finds(requests, "false accept")
    assert finds(bus, "false accept")
    assert finds(bus, "crash")


def swallowing_loop(_data):
    while True:
        try:
            sum(range(1000))
        except Exception:
            continue


@pytest.mark.parametrize(
    ("check", "outcome"),
    [(swallowing_loop, "hang"), (lambda data: data[9], "crash"), (lambda data: int(data), "refused")],
)
def test_only_the_products_own_errors_are_refusals(check, outcome):
    tally = Tally()
    assert engine.attempt(Fuzzer([], None, check, (ValueError,)), b"x", tally, seconds=0.05) == outcome
    assert len(tally.findings) == (outcome != "refused")
