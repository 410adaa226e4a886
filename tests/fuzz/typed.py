"""The TOML and JSON files. One that is accepted must be read as it was typed, with no key passed over."""

import dataclasses
import itertools
import json
import subprocess
import sys
import tomllib
from contextlib import suppress

import msgspec

from fuzz.engine import Fuzzer, require
from fuzz.mutate import in_json, in_toml
from fuzz.signers import attesters
from scanning import assemble, lookup, undecodable
from slicecheck.exits import UsageError
from slicecheck.gate import file as gate_file
from slicecheck.report import merge, output
from slicecheck_attacks import ops, replay, target
from slicecheck_attacks.errors import TargetError
from slicecheck_scan import baseline, manifest
from slicecheck_scan.errors import ScanError
from slicecheck_verifier import appraise, testing
from slicecheck_verifier.errors import VerifierError
from slicecheck_verifier.policy import files

GATE = b"""version = 1
refuse = ["modelled"]
timeout_seconds = 60
attack = [{ target = "a.toml", only = ["pmp"], random = 10, seed = 1, mutants = true, pinned = ["pmp.x"] }]
verify = [{ evidence = ["*.cbor"], policy = "policy.toml", nonce_file = "nonce.hex" }]
scan = [{ files = ["a.ko"], entries = ["f"], baseline = "b.json", budget = 3, rules = ["x"] }]
waiver = [{ subject = "a.toml", id = "pmp.x", failures = ["y"], reason = "z", expires = 2030-01-01 }]
"""
MANIFEST = b"""version = 1
include = ["kvm"]
budget = 4
guest_registers = false
entries = [{ functions = ["f"], arguments = [0, 1] }, { functions = ["g"], registers = ["rdi"] }]
accepted_gaps = [{ function = "f", kind = "undecoded", reason = "data", count = 2 }]
"""
REPLAY = {"version": 1, "target": "core-slicing", "attack": "random.memory", "seed": 1, "breach": "a read b"}
GUEST = {
    "name": "a",
    "memory": [{"base": 0x8100_0000, "size": 1 << 24}],
    "cores": [1],
    "privilege": "machine",
}
CASE = {"guests": [GUEST], "core": 1, "access": [ops.LOAD, 0x8000_0000, 8]}
COUNTS = {"f": {"bypass-load a": 2}}
RECORD = {"name": "a.ko", "findings": COUNTS, "gaps": COUNTS, "mitigations": {}, "stub": ["f", "g"]}
DETAILS = {
    "attack": {"probes": 3, "fidelity": "enforced", "verdict": "breached", "reasons": ["a"], "advice": "b"},
    "scan": {"entries": ["f"], "function": "f", "address": 16, "file": "a.ko", "notes": ["c"]},
    "mutant": {"caught_by": ["pmp.x"], "waiver": {"reason": "r", "expires": "2030-01-01"}},
}


def check_read_as_typed(typed, read):
    """Lists may have grown, as by an include. Keys and paths become objects, and are not compared."""
    if isinstance(read, msgspec.Struct) or dataclasses.is_dataclass(read):
        for key, value in typed.items():
            require(hasattr(read, key) or key == "corims", "an unknown key")
            check_read_as_typed(value, getattr(read, key, value))
    elif isinstance(read, dict):
        require(typed.keys() == read.keys(), "other keys than were typed")
        for key, value in typed.items():
            check_read_as_typed(value, read[key])
    elif isinstance(read, list | tuple):
        require(isinstance(typed, list) and len(typed) <= len(read), "a shorter list than was typed")
        for pair in zip(typed, read, strict=False):
            check_read_as_typed(*pair)
    elif isinstance(read, bytes):
        require(
            "".join(typed.lower().split()).removeprefix("0x") == read.hex(), "other bytes than were typed"
        )
    elif isinstance(read, int | float | str):
        same = typed == read or typed != typed
        require(same and isinstance(typed, bool) == isinstance(read, bool), "another value than was typed")


def _members(pairs):
    require(len(dict(pairs)) == len(pairs), "a key that stands twice")
    return dict(pairs)


def _fuzzer(path, seeds, load, error, then=lambda _: None, compared=lambda read: read):
    is_toml = path.suffix == ".toml"

    def check(data):
        path.write_bytes(data)
        read = load(path)
        text = path.read_text("utf-8-sig")
        typed = tomllib.loads(text) if is_toml else json.loads(text, object_pairs_hook=_members)
        require(type(typed["version"]) is int and typed["version"] == 1, "an unknown version")
        check_read_as_typed(typed, compared(read))
        then(read)
        return "accepted"

    # A path that is too long is an OSError, which the command shows as bad usage.
    return Fuzzer(seeds, in_toml if is_toml else in_json, check, (*error, OSError))


def policies(folder):
    machines = attesters()
    strangers = [machine.token() for machine in attesters(first_key=50)[::2]]
    token = machines[0].token()

    def use(policy):
        require(
            files.parse_policy(files.policy_text(policy), folder) == policy, "a policy that changes as saved"
        )
        appraise.appraise(token, policy, nonce=testing.NONCE)
        for stranger in strangers:
            require(not appraise.appraise(stranger, policy, nonce=None).passed, "a stranger's machine")

    seeds = [files.policy_text(machine.policy()).encode() for machine in machines]
    return _fuzzer(folder / "policy.toml", seeds, files.load_policy, (VerifierError,), use)


def targets(folder):
    def use(loaded):
        layout = loaded.layout
        for one, other in itertools.combinations(layout.domains, 2):
            require(not {*one.cores} & {*other.cores}, "two owners of a core")
            for mine, theirs in itertools.product(one.memory, other.memory):
                require(mine.end <= theirs.base or theirs.end <= mine.base, "two owners of an address")
        for domain in layout.domains:
            layout.grants(domain)
        with suppress(TargetError):
            for name in (*loaded.file.firmware.files.values(), loaded.file.firmware.source or ""):
                loaded.locate(name)

    seeds = [path.read_bytes() for path in sorted(target.BUILT_IN.glob("*.toml"))]
    path = folder / "target.toml"
    return _fuzzer(path, seeds, lambda _: target.load(str(path)), (TargetError,), use, lambda read: read.file)


def manifests(folder):
    seeds = [MANIFEST, *(path.read_bytes() for path in sorted(manifest.BUILT_IN.glob("*.toml")))]
    return _fuzzer(folder / "manifest.toml", seeds, lambda path: manifest.load(str(path)), (ScanError,))


def gates(folder):
    return _fuzzer(folder / "slicecheck.toml", [GATE], gate_file.load, (VerifierError, UsageError))


def _json(*documents):
    return [json.dumps(document, indent=0).encode() for document in documents]


def replays(folder):
    def use(saved):
        with suppress(TargetError):
            target.load(str(folder / saved.target))

    mutant = {"mutant": {"name": "m", "text": "--- a\n+++ b\n"}, "serial": True, "attack_files": ["own.py"]}
    seeds = _json(REPLAY | {"case": CASE}, REPLAY | mutant)
    return _fuzzer(folder / "replay.json", seeds, replay.read, (TargetError,), use)


def baselines(folder):
    def whole(records):
        return {"version": 1, "programs": records}

    seeds = _json(whole([RECORD, RECORD | {"name": "b.ko"}]))
    return _fuzzer(folder / "baseline.json", seeds, baseline.read, (ScanError,), compared=whole)


def _real_reports(folder):
    machine = attesters()[0]
    (folder / "token").write_bytes(machine.token())
    (folder / "policy").write_text(files.policy_text(machine.policy()))
    assemble(folder / "a.o", lookup("f"), undecodable("g"))
    for line in ("verify token --policy policy --no-freshness", "scan a.o"):
        command = [sys.executable, "-m", "slicecheck", *line.split(), "--format", "json"]
        yield subprocess.run(command, cwd=folder, capture_output=True).stdout


def reports(folder):
    """A report passes only if its results do, and whatever is read can be written in every format."""
    path = folder / "report.json"

    def check(data):
        path.write_bytes(data)
        joined = merge.merge("report", [merge.read(path)])
        statuses = {result["status"] for result in json.loads(data)["results"]}
        if joined.status == "pass":
            require(
                "pass" in statuses and statuses <= {"pass", "skip", "waived"}, "a pass that hides a failure"
            )
        "".join(output.render(joined, output.FORMATS[len(data) % len(output.FORMATS)])).encode()
        return "accepted"

    def document(check, status):
        results = [
            {"id": "pmp.x", "subject": "a", "status": each, "message": "m", "details": DETAILS[check]}
            for each in ("pass", status)
        ]
        details = {"shard": {"index": 1, "count": 1, "plan": "p"}, "notes": ["n"], "unproven": ["pmp.y"]}
        return {"schema": 1, "command": check, "status": "pass", "results": results, "details": details}

    seeds = _json(*map(document, DETAILS, ("fail", "inconclusive", "waived")))
    return Fuzzer([*seeds, *_real_reports(folder)], in_json, check, (UsageError,))
