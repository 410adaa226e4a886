import sys

from harness import results_of, with_status
from slicecheck import demo


def test_the_demo_passes_and_leaves_evidence_that_verifies(slicecheck, qemu, tmp_path):
    out = tmp_path / "new folder"
    done = slicecheck("demo", "--out", out, "--format", "json")
    assert done.returncode == 0, done.stdout + done.stderr
    assert with_status(results_of(done), "pass") >= {
        "attest",
        "replay",
        "changed image",
        "secret",
        "secret refused",
        "pmp attacks",
        "cache attacks",
        "mutant",
        "cache mutant",
        "scan",
        "gadget",
    }
    assert (out / "report.html").as_uri() in done.stderr
    (tmp_path / "saved.json").write_text(done.stdout)
    again = slicecheck("report", tmp_path / "saved.json", "--format", "html")
    assert again.stdout == (out / "report.html").read_text()

    verify = ("verify", out / "token.cbor", "--policy", out / "policy.toml", "--nonce")
    assert slicecheck(*verify, (out / "nonce.hex").read_text()).returncode == 0
    assert slicecheck(*verify, "00" * 64).returncode == 1


def test_without_the_server_the_demo_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "starlette", None)
    (result,) = demo._release(None, None)
    assert (result.id, result.status) == ("secret", "skip")
    assert "pip install '.[server]'" in result.message
