"""inspect, policy init, verify and measure, through the installed command."""

import hashlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

from slicecheck_sdk.layout import Range
from slicecheck_verifier.measure import BLOCK_SIZE, GuestImage, policy_for_build
from slicecheck_verifier.policy.draft import window_of
from slicecheck_verifier.policy.files import policy_text
from slicecheck_verifier.testing import IMAGE, NONCE, POOL, SliceAttester, slice_resources

VERIFY = ("--policy", "policy.toml", "--nonce", NONCE.hex())


@pytest.fixture
def run(slicecheck, tmp_path):
    attester = SliceAttester()
    (tmp_path / "token.cbor").write_bytes(attester.token())
    (tmp_path / "policy.toml").write_text(policy_text(attester.policy()))
    (tmp_path / "key.pem").write_text(attester.device.public.pem())
    (tmp_path / "stranger.pem").write_text(SliceAttester().device.public.pem())
    (tmp_path / "kernel.bin").write_bytes(IMAGE)
    (tmp_path / "firmware.bin").write_bytes(b"software-attester")
    return lambda *args: slicecheck(*args, cwd=tmp_path)


def test_a_vector_from_policy_init_to_verify(slicecheck, vectors, tmp_path):
    folder = vectors / "cca-draft-ffm-00"
    made = slicecheck("policy", "init", folder / "token.cbor", "--key", folder / "key.pem")
    assert (made.returncode, made.stderr) == (0, "")
    (tmp_path / "policy.toml").write_text(made.stdout)
    verify = ("verify", folder / "token.cbor", "--policy", tmp_path / "policy.toml")
    assert slicecheck(*verify, "--no-freshness").returncode == 0
    replay = slicecheck(*verify, "--nonce", "AB" * 32, "--format", "json")
    assert replay.returncode == 1
    assert json.loads(replay.stdout)["results"][0]["details"]["reasons"][0].startswith("nonce: expected abab")


def test_policy_init_prints_nothing_under_a_wrong_key(run):
    made = run("policy", "init", "token.cbor", "--key", "stranger.pem")
    assert (made.returncode, made.stdout) == (1, "")
    assert "trust-anchor" in made.stderr


def test_policy_init_relaxes_no_default(run):
    made = run("policy", "init", "token.cbor", "--key", "key.pem")
    assert "allow_software_attester" not in made.stdout
    assert "still fails" in made.stderr


def test_one_bad_token_deep_in_a_folder(run, tmp_path):
    (tmp_path / "all/deeper").mkdir(parents=True)
    assert run("verify", "token.cbor", "all", *VERIFY).returncode == 3
    (tmp_path / "token.cbor").rename(tmp_path / "all/good")
    assert run("verify", "all", *VERIFY).returncode == 0
    (tmp_path / "all/deeper/bad").write_bytes(bytes(100))
    done = run("verify", "all", *VERIFY, "--format", "json")
    assert done.returncode == 1
    statuses = {result["subject"]: result["status"] for result in json.loads(done.stdout)["results"]}
    assert statuses == {"all/deeper/bad": "fail", "all/good": "pass"}


@pytest.mark.usefixtures("run")
def test_standard_input_and_lean_imports(tmp_path):
    done = subprocess.run(
        [
            sys.executable,
            "-X",
            "importtime",
            Path(sys.executable).with_name("slicecheck"),
            "verify",
            "-",
            *VERIFY,
        ],
        input=(tmp_path / "token.cbor").read_bytes(),
        cwd=tmp_path,
        capture_output=True,
    )
    assert done.returncode == 0
    assert b"awscrt" in done.stderr
    assert b"cryptography" not in done.stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("verify token.cbor --policy policy.toml", "--no-freshness"),
        ("verify token.cbor --policy policy.toml --no-freshness --nonce 0011223344556677", "either"),
        ("verify token.cbor --policy policy.toml --nonce=", "8 to 64"),
        ("verify token.cbor --policy policy.toml --nonce nonce.hex", "hex digits"),
        ("verify gone.cbor --policy policy.toml --no-freshness", "gone.cbor"),
        ("verify token.cbor --policy token.cbor --no-freshness", "not UTF-8"),
        ("policy init token.cbor --key kernel.bin", "unusable key"),
        ("measure", "nothing to measure"),
        ("measure --image a=gone.bin", "gone.bin"),
        ("measure --image a=kernel.bin --image b=kernel.bin@4", "overlap"),
        ("measure --image a=kernel.bin@0x1000", "in no image"),
    ],
)
def test_bad_usage(run, line, cause):
    done = run(*line.split())
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr


def test_inspect(run):
    claims = json.loads(run("inspect", "token.cbor", "--format", "json").stdout)["results"][0]["details"][
        "claims"
    ]
    assert claims["guest"]["slice"]["resources"]["memory"] == [{"base": "0x81000000", "size": "0x1000000"}]
    text = run("inspect", "token.cbor").stdout
    assert "NOT verified" in text
    assert "command_line: quiet" in text
    assert run("inspect", "kernel.bin").returncode == 1


def test_policy_from_the_build_alone(run, tmp_path):
    made = run(
        *"measure --key key.pem --firmware software-attester=firmware.bin --image kernel=kernel.bin".split(),  # noqa: SIM905
        *("--command-line", "quiet", "--memory", "0x80400000:252M"),
        *("--window", "msip=0x2000000:4,per-core", "--window", "mtime=0x200bff8:8,read-only,shared"),
    )
    assert made.stdout == policy_text(
        policy_for_build(
            device_key=(tmp_path / "key.pem").read_bytes(),
            firmware={"software-attester": b"software-attester"},
            images=[GuestImage("kernel", IMAGE)],
            pool=[Range(POOL.base, POOL.size)],
            devices=[window_of(device) for device in slice_resources().devices],
            command_line="quiet",
        )
    )
    text = made.stdout.replace("[platform]", "[platform]\nallow_software_attester = true")
    (tmp_path / "policy.toml").write_text(text.replace('"quiet"', '"loud"'))
    assert run("verify", "token.cbor", *VERIFY).returncode == 1
    more = run(
        *("measure", "--name", "second", "--image", "kernel=kernel.bin@0", "--command-line", "quiet"),
        *("--device", "msip", "--device", "mtime"),
    )
    with (tmp_path / "policy.toml").open("a") as policy:
        policy.write(more.stdout)
    done = run("verify", "token.cbor", *VERIFY)
    assert done.returncode == 0
    assert "'second'" in done.stdout


def test_measure_reads_an_image_of_several_blocks_from_a_pipe(slicecheck):
    image = "x" * (2 * BLOCK_SIZE + 1)
    done = slicecheck(
        "measure", "--image", "kernel=/dev/stdin", "--entry-offset", len(image) - 1, input=image
    )
    assert hashlib.sha256(image.encode()).hexdigest() in done.stdout
