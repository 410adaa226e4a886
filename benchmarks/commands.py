"""CPU time of the commands and calls that need no emulator, at the usual size and at ten times it.

A command's baseline is a Python that imports the libraries for the job and does its bare reading.
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from pathlib import Path

import _command_inputs
from _timing import SLICECHECK, processor_seconds

from slicecheck_sdk import fetch_result, fetch_secret
from slicecheck_verifier.appraise import appraise
from slicecheck_verifier.batch import verdict_of
from slicecheck_verifier.ear import ResultSigner, policy_id
from slicecheck_verifier.policy.files import load_policy, policy_text
from slicecheck_verifier.relying_party import check_result
from slicecheck_verifier.service.local import local_service
from slicecheck_verifier.software_source import SoftwareSource
from slicecheck_verifier.testing import NONCE, Signer

SCALES, ROUNDS, CALL_SECONDS = (1, 10), 3, 0.05

CLICK = "import click"
LIBRARIES = "import awscrt.crypto, cbor2, click, msgspec, tomllib"
POLICY = f"{LIBRARIES}; tomllib.load(open('policy.toml', 'rb'))"
TOKENS = f"{POLICY}; import glob; [cbor2.load(open(f, 'rb')) for f in glob.glob('tokens/*')]"
CORIM = f"{LIBRARIES}; cbor2.loads(cbor2.loads(open('fleet.corim', 'rb').read()).value[2])"
FLEET = f"{LIBRARIES}, cryptography.hazmat.primitives.serialization; tomllib.load(open('fleet.toml', 'rb'))"
IMAGE = f"{LIBRARIES}, hashlib; hashlib.file_digest(open('image.bin', 'rb'), 'sha256')"
STATE = "import click, cryptography.hazmat.primitives.serialization, sqlalchemy, sqlite3"
ROWS = (
    f"{STATE}, csv, sys; "
    "csv.writer(sys.stdout).writerows(sqlite3.connect('state/service.db').execute('SELECT * FROM {}'))"
)
REPORTS = f"{CLICK}, glob, json; print(json.dumps([json.load(open(f)) for f in glob.glob('reports/*')]))"
FRESH = f"--nonce {NONCE.hex()}"

COMMANDS = {
    "--help": ("--help", CLICK),
    "completion": ("completion bash", CLICK),
    "doctor": ("doctor", CLICK),
    "targets": ("targets", LIBRARIES),
    "inspect --strict": ("inspect wide.cbor --strict", LIBRARIES),
    "policy init": ("policy init wide.cbor --key machine.pem", LIBRARIES),
    "verify, many cores": (f"verify wide.cbor --policy wide.toml {FRESH}", LIBRARIES),
    "verify, large policy": (f"verify token.cbor --policy policy.toml {FRESH}", POLICY),
    "verify --ear": (
        f"verify token.cbor --policy policy.toml {FRESH} --ear e --ear-key operator.key",
        POLICY,
    ),
    "verify, CoRIM": (f"verify token.cbor --policy corim.toml {FRESH}", CORIM),
    "verify, folder": (f"verify tokens --policy policy.toml {FRESH}", TOKENS),
    "gate": ("gate", TOKENS),
    "publish": (
        "publish fleet.toml --signing-key operator.key --issuer E --not-after 2100-01-01 --output out.corim",
        FLEET,
    ),
    "measure --image": ("measure --image kernel=image.bin", IMAGE),
    "measure --realm": ("measure --realm realm.toml", IMAGE),
    "identity": ("identity --state state", STATE),
    "key list": ("key list --state state", STATE),
    "secret add": ("secret add disk operator.key --replace --state state", STATE),
    "secret list": ("secret list --state state", ROWS.format("secrets")),
    "audit": ("audit --state state", ROWS.format("decisions")),
    "audit --format json": ("audit --state state --format json", ROWS.format("decisions")),
    "audit --workload": ("audit --state state --workload 7", ROWS.format("decisions WHERE workload = 7")),
    "report": ("report reports/*", REPORTS),
    "report --format html": ("report reports/* --format html", REPORTS),
}


def _command_times(line: str, baseline: str) -> tuple[float, float]:
    """The least of a few turns: other load only adds time."""
    words = [each for word in shlex.split(line) for each in sorted(map(str, Path().glob(word))) or [word]]
    pair = [SLICECHECK, *words], [sys.executable, "-c", baseline]
    turns = [[processor_seconds(command) for command in pair] for _ in range(ROUNDS)]
    ours, theirs = map(min, zip(*turns, strict=True))
    return ours, theirs


def _call_seconds(call: Callable[[], object]) -> float:
    call()
    start, count = time.process_time(), 0
    while (spent := time.process_time() - start) < CALL_SECONDS:
        call()
        count += 1
    return spent / count


def _calls() -> Iterator[tuple[str, Callable[[], object]]]:
    policy = load_policy(Path("policy.toml"))
    token, unapproved, stranger = (
        Path(f"{n}.cbor").read_bytes() for n in ("token", "unapproved", "stranger")
    )
    yield "load_policy", lambda: load_policy(Path("policy.toml"))
    yield "policy_text", lambda: policy_text(policy)
    yield "policy_id", lambda: policy_id(policy)
    yield "appraise, known", lambda: appraise(token, policy, nonce=NONCE)
    yield "appraise, no cache", lambda: appraise(token, policy, nonce=NONCE, cache=None)
    yield "appraise, unapproved", lambda: appraise(unapproved, policy, nonce=NONCE, cache=None)
    yield "appraise, stranger", lambda: appraise(stranger, policy, nonce=NONCE)
    signer = ResultSigner(Path("operator.key").read_bytes(), policy)
    verdict = verdict_of(appraise(token, policy, nonce=NONCE))
    yield "ResultSigner.sign", lambda: signer.sign(verdict, nonce=NONCE, now=time.time())
    result, key = signer.sign(verdict, nonce=NONCE, now=time.time()), signer.public_jwk()
    expected = {"policy_id": signer.policy_id, "workload": "guest", "nonce": NONCE}
    yield "check_result", lambda: check_result(result, key, **expected)

    source = SoftwareSource()
    Path("guest.toml").write_text(policy_text(source.attester.policy()) + 'secrets = ["secret-0"]\n')
    with local_service(Path("guest.toml"), Path("state")) as service:
        url, pin = service.url, service.fingerprint
        yield "fetch_result, both ends", lambda: fetch_result(url, os.urandom(32), source=source)
        yield "fetch_secret, both ends", lambda: fetch_secret(url, "secret-0", verifier=pin, source=source)


def _measure() -> dict[str, tuple[float, float]]:
    times = {}
    for name, (line, baseline) in COMMANDS.items():
        try:
            times[name] = _command_times(line, baseline)
        except subprocess.CalledProcessError as error:
            if name != "doctor":  # It fails on a machine that lacks an emulator.
                raise
            print(f"doctor is LEFT OUT: it exited with {error.returncode}")
    signer = Signer()
    signature = signer.sign(NONCE)
    for name, call in _calls():
        times[name] = _call_seconds(call), _call_seconds(lambda: signer.public.verifies(NONCE, signature))
    return times


def main() -> None:
    measured = []
    with tempfile.TemporaryDirectory() as scratch:
        # An installed package has bytecode.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = scratch
        for scale in SCALES:
            _command_inputs.write(folder := Path(scratch, str(scale)), scale)
            with chdir(folder):
                measured.append(_measure())
    print("Usual:", "; ".join(f"{count:,} {what}" for what, count in _command_inputs.USUAL.items()))
    print("A call's baseline is one P-256 signature check.")
    print(
        f"{'ms of CPU':24}" + "".join(f"{size:>10}{'baseline':>10}{'ratio':>8}" for size in ("usual", "10x"))
    )
    for name in measured[0]:
        pairs = (times[name] for times in measured)
        print(f"{name:24}" + "".join(f"{a * 1e3:10.2f}{b * 1e3:10.2f}{a / b:8.1f}" for a, b in pairs))


if __name__ == "__main__":
    main()
