"""The commands of the README and the reference pages, run as written. Each guide has its test elsewhere."""

import json
import re
import shutil
import subprocess

import pytest

import required
from guides import CLONE, follow
from serving import Service
from slicecheck_attacks import target
from slicecheck_attacks.build import toolchain
from slicecheck_attacks.rig import Rig
from slicecheck_attacks.tenant import Tenant
from slicecheck_verifier.keys import P384
from slicecheck_verifier.policy.files import load_policy, policy_text
from slicecheck_verifier.testing import Signer, prototype_log


@pytest.fixture(scope="module")
def attested(qemu):
    """A real slice's tenant, and its token."""
    with Rig.build(target.load("core-slicing")).boot() as machine:
        tenant = Tenant(machine, machine.layout.guests[0])
        return tenant, tenant.token()


@pytest.fixture
def evidence(attested, tmp_path):
    tenant, token = attested
    (tmp_path / "token.cbor").write_bytes(token)
    (tmp_path / "nonce.hex").write_text(tenant.nonce.hex())
    (tmp_path / "machine.pem").write_text(tenant.policy.trust_anchors[0].key.pem())
    (tmp_path / "policy.toml").write_text(policy_text(tenant.policy))


@pytest.fixture
def module(tmp_path):
    flags = ("-target", "x86_64-freestanding", "-O2", "-mcmodel=kernel", "-mno-red-zone", "-fno-pic")
    toolchain.zig(
        "cc", *flags, "-c", str(CLONE / "examples/kernel-module/hypercall.c"), "-o", "a.o", cwd=tmp_path
    )
    (tmp_path / "a.o").rename(tmp_path / "hypercalls.ko")


def test_the_readme(evidence, module, opensbi, tmp_path):
    required.program("dtc", "device-tree-compiler")
    project = shutil.copytree(CLONE / "examples/opensbi-firmware", tmp_path / "project")
    subprocess.run([required.program("make")], cwd=project, check=True, capture_output=True)
    shutil.copy(project / "build/board.dtb", tmp_path)
    _, verified, _, attacked, scanned = follow(CLONE / "README.md", tmp_path)
    assert "verify: pass" in verified
    assert "attack: pass" in attacked
    assert "bypass-load" in scanned


@pytest.mark.parametrize(
    ("page", "until"),
    [
        ("docs/attacks.md", None),
        ("docs/bareslice.md", None),
        ("docs/core-gapping.md", "## The token"),
        ("docs/gate.md", None),
        ("docs/html-report.md", None),
        ("docs/placement.md", "## From a trace"),
        ("docs/properties.md", None),
        ("docs/quarantine.md", None),
        ("docs/serial.md", None),
        ("docs/twinvisor.md", None),
    ],
)
def test_a_page_of_attacks(page, until, qemu, qemu_arm, qemu_x86, opensbi, tmp_path):
    text = (CLONE / page).read_text()
    (tmp_path / "page.md").write_text(text[: text.index(until)] if until else text)
    assert follow(tmp_path / "page.md", tmp_path)


def test_verifying(attested, evidence, tmp_path, monkeypatch):
    page, (tenant, token) = CLONE / "docs/verify.md", attested
    monkeypatch.chdir(tmp_path)
    names = {"token": token, "nonce": tenant.nonce}
    exec(re.search(r"```python\n(.*?)```", page.read_text(), re.DOTALL)[1], names)
    assert names["appraisal"].passed

    for name in ("loader", "slicevisor", "guest", "guest2"):
        (tmp_path / f"{name}.bin").write_text(name)
    assert "verify: pass" in follow(page, tmp_path)[2]
    assert load_policy(tmp_path / "policy.toml").workloads[1].name == "v2"


def test_signed_results(evidence, tmp_path):
    required.program("openssl")
    follow(CLONE / "docs/results.md", tmp_path)
    assert (tmp_path / "result.jwt").read_text().count(".") == 2


def test_reports(evidence, tmp_path):
    follow(CLONE / "docs/reports.md", tmp_path, GITHUB_STEP_SUMMARY="summary.md")
    assert "token.cbor" in (tmp_path / "junit.xml").read_text()
    assert "pass" in (tmp_path / "summary.md").read_text()


def test_realms(evidence, tmp_path):
    page = CLONE / "docs/realms.md"
    (tmp_path / "realm.toml").write_text(re.search(r"```toml\n(.*?)```", page.read_text(), re.DOTALL)[1])
    for name in ("fw.bin", "out.dtb"):
        (tmp_path / name).write_text(name)
    follow(page, tmp_path)
    assert load_policy(tmp_path / "policy.toml").workloads[-1].rim


def test_the_prototypes_report(tmp_path):
    device, word = Signer(P384), "a-word-that-is-longer-than-one-line"
    (tmp_path / "console.txt").write_bytes(prototype_log(device, word.encode()))
    (tmp_path / "key_public_key.h").write_text(device.public.pem())
    assert "verify: pass" in follow(CLONE / "docs/evidence.md", tmp_path, WORD=word)[-1]


def test_scanning(module, tmp_path):
    found, _, accepted = follow(CLONE / "docs/scanning.md", tmp_path)
    assert "bypass-load" in found
    assert "0 findings new" in accepted
    assert json.loads((tmp_path / "known.json").read_text())["version"] == 1


def test_the_service(evidence, tmp_path):
    page = CLONE / "docs/service.md"
    fingerprint = follow(page, tmp_path)[1].strip()
    # Service runs this very command, but on a free port.
    assert "```sh service\nslicecheck serve --policy policy.toml --state state\n```" in page.read_text()
    with Service(tmp_path / "policy.toml", tmp_path / "state") as service:
        assert service.ready().identity == fingerprint
