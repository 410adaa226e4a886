"""Runs the examples of docs/sdk.md against the real service, in the modelled guest."""

import json
import os
import re
import shlex
import socket
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

from sdk.stand_ins import DISK_KEY, serial_line
from slicecheck_sdk import evidence, line, release, sources, system
from slicecheck_sdk.relay import Relay
from slicecheck_verifier.appraise import appraise

PAGE = (Path(__file__).parents[2] / "docs/sdk.md").read_text()
COMMAND = shlex.quote(str(Path(sys.executable).with_name("slicecheck-guest")))


def blocks(kind):
    return re.findall(rf"```{kind}\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture
def pinned(guest, service):
    guest.write("proc/cmdline", f"quiet slicecheck.verifier={service.identity}\n")
    return guest


def test_the_python_examples(pinned, service, monkeypatch):
    monkeypatch.setattr(system.pinned_verifier, "__defaults__", (pinned.root,))
    monkeypatch.setattr(sources.find_source, "__defaults__", (pinned.root,))
    monkeypatch.setitem(evidence.check_layout.__kwdefaults__, "root", pinned.root)
    with build_opener(ProxyHandler({})).open(f"{service.url}/.well-known/veraison/verification") as page:
        names = {"verifier_key": json.load(page)["ear-verification-key"]}
    names["policy_id"] = service.call("GET", "/health").json["policy"]
    registers = pinned.source.attester.guest[-70028]
    names |= {"service_url": service.url, "nonce": os.urandom(32), "guest_public_key": b"a public key"}
    names["workload"] = pinned.source.attester.policy().workloads[0].name
    relay, keys = Relay(service.url), []
    with serial_line(lambda data: relay.feed(data)[0]) as names["serial_device"]:
        for block in blocks("python"):
            registers[0] = bytes(32)
            exec(block, names)
            keys.append(names.pop("disk_key", None))
    assert keys.count(DISK_KEY) == 2


def test_the_shell_examples(pinned, service, tmp_path):
    nonce, (script,) = os.urandom(16), blocks("sh")
    (tmp_path / "settings.conf").write_text("debug = no\n")
    script = re.sub(r"slicecheck-guest (\w+)", rf"{COMMAND} \1 --root guest", script)
    variables = {"SERVICE": service.url, "NONCE": nonce.hex()}
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=os.environ | variables, check=True, timeout=60)
    assert (tmp_path / "disk.key").read_bytes() == DISK_KEY
    assert appraise(
        (tmp_path / "token.cbor").read_bytes(), pinned.source.attester.policy(), nonce=nonce
    ).passed


def test_the_relay_example(service, tmp_path):
    (script,) = blocks("sh host")
    with socket.socket(socket.AF_UNIX) as port:
        port.settimeout(30)
        port.bind(str(tmp_path / "s"))
        port.listen()
        variables = os.environ | {"SERVICE": service.url, "HOST_END": str(tmp_path / "s")}
        command = ["sh", "-ec", script.replace("slicecheck-guest", COMMAND)]
        with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE) as relay:
            with port.accept()[0] as guest, guest.makefile("rb") as answers:
                guest.settimeout(30)
                request = line.frame(line.REQUEST, b"1", release.SESSIONS_PATH.encode(), b"", b"")
                guest.sendall(b"booting\x1b[2J" + request)
                assert line.unframe(line.RESPONSE, answers.readline() + answers.readline())[1] == b"201"
            assert relay.communicate(timeout=30)[0] == b"booting?[2J\n"
    assert relay.returncode == 0
