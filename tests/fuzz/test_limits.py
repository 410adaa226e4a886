"""Each limit of docs/limits.md: the installed command refuses in one line, in little memory and time."""

import lzma
import resource
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

from scanning import assemble, lookup
from slicecheck_attacks import target
from slicecheck_attacks.errors import TargetError
from slicecheck_attacks.machines import tree_map
from slicecheck_verifier import devicetree
from slicecheck_verifier.devicetree import Node, Tree, cells
from slicecheck_verifier.policy.files import policy_text
from slicecheck_verifier.testing import SliceAttester

MEMORY_CAP, CPU_SECONDS = 1 << 30, 10
HUGE = 8 << 30
DEEP_KEY = b"version = 1\n" + b"a." * 400_000 + b"a = 1"
DEEP_LIST = b"[" * 400_000
TARGET = (target.BUILT_IN / "core-slicing.toml").read_bytes()
COMMANDS = {
    "evidence": "verify {} --policy policy.toml --no-freshness",
    "policy": "verify token --policy {} --no-freshness",
    "corim": "verify token --policy with-corim.toml --no-freshness",
    "key": "policy init token --key {}",
    "gate": "gate {}",
    "target": "build {}",
    "patch": "build core-slicing --mutant {}",
    "replay": "replay {}",
    "tree": "target init {}",
    "elf": "scan {}",
    "manifest": "scan a.o --manifest {}",
    "baseline": "scan a.o --baseline {}",
    "trace": "scan a.o --functions {}",
    "kasper": "scan a.o --kasper {}",
    "report": "report {}",
}


def xz_bomb():
    return lzma.compress(bytes(257 << 20), preset=0, check=lzma.CHECK_NONE)


def xz_with_a_huge_dictionary():
    packed = bytearray(lzma.compress(b"\x7fELF", preset=0))
    packed[16] = 40  # The first block's dictionary: 4 GiB.
    packed[20:24] = zlib.crc32(packed[12:20]).to_bytes(4, "little")
    return packed


def elf_with(count, kind):
    """Every section has the same name of 1 MiB, or is a symbol table."""
    name = b"x" * (1 << 20 if kind == 1 else 1) + b"\0"
    header = struct.pack("<16sHHIQQQI6H", b"\x7fELF\2\1\1", 1, 62, 1, 0, 0, 64, 0, 64, 0, 0, 64, count, 0)
    return (
        header
        + struct.pack("<II4QIIQQ", 0, kind, 0, 0, 64 + 64 * count, len(name), 0, 0, 1, 0) * count
        + name
    )


def deep_tree():
    node = Node()
    for _ in range(40):
        node = Node({}, {"a": node})
    return devicetree.flatten(Tree(node))


def crowded_target():
    """Only the last two of many domains overlap."""
    domain = '[[layout.domains]]\nname="d%d"\nrole="firmware"\nmemory=[{base=%d,size=1}]\n'
    return TARGET + "".join(domain % (n, min(n, 11_998)) for n in range(12_000)).encode()


CASES = [
    *((name, HUGE, "larger than the limit") for name in COMMANDS),
    *((name, "/dev/zero", "larger than the limit") for name in ("evidence", "policy", "manifest", "report")),
    *((name, DEEP_KEY, "nested too deeply") for name in ("policy", "gate", "target", "manifest")),
    *((name, b"a = " + DEEP_LIST, "nested too deeply") for name in ("policy", "target", "manifest")),
    *((name, DEEP_LIST, "nested too deeply") for name in ("replay", "baseline", "report")),
    ("key", b'{"keys":' + DEEP_LIST, "nested too deeply"),
    ("target", b"version = " + b"9" * 400_000, "limit of 4096 bits"),
    ("manifest", b"version = 1\nbudget = 0x" + b"f" * 400_000, "limit of 4096 bits"),
    ("evidence", b"\xd9\x01\x8f" + b"\x81" * 200_000, "depth"),
    ("evidence", b"\xd9\x01\x8f\x9b" + b"\x7f" * 8, "bad CBOR"),
    ("corim", b"\x81" * 400_000, "depth"),
    ("tree", deep_tree, "nested more than 32"),
    ("target", crowded_target, "the memory of d11998 and d11999 overlaps"),
    ("elf", xz_bomb, "unpacks to more than the limit of 256 MiB"),
    ("elf", xz_with_a_huge_dictionary, "Memory usage limit"),
    ("elf", lambda: elf_with(50_000, 1), "names past the limit"),
    ("elf", lambda: elf_with(50_000, 2), "more symbol tables"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, attester = tmp_path_factory.mktemp("limits"), SliceAttester()
    policy = policy_text(attester.policy())
    (folder / "token").write_bytes(attester.token())
    (folder / "policy.toml").write_text(policy)
    (folder / "with-corim.toml").write_text(
        policy + '[[corims]]\nname = "c"\nfile = "big"\nunsigned = true\n'
    )
    assemble(folder / "a.o", lookup("f"))
    return folder


def refusal(folder, name, path):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))

    command = [Path(sys.executable).with_name("slicecheck"), *COMMANDS[name].format(path).split()]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, preexec_fn=cap)
    assert done.returncode == (1 if name == "evidence" else 2), done.stderr
    assert name == "evidence" or done.stderr.count("\n") == 1
    return " ".join((done.stdout + done.stderr).split())


@pytest.mark.parametrize(("name", "content", "cause"), CASES, ids=[f"{case[0]}-{case[2]}" for case in CASES])
def test_input_past_a_limit_is_refused_quickly(folder, name, content, cause):
    with (folder / "big").open("wb") as file:
        if content is HUGE:
            file.truncate(HUGE)
        elif not isinstance(content, str):
            file.write(content() if callable(content) else content)
    assert cause in refusal(folder, name, content if isinstance(content, str) else "big")


def test_a_long_chain_of_includes(folder):
    for number in range(1200):
        (folder / f"{number}.toml").write_text(f'version = 1\ninclude = ["{number + 1}.toml"]')
    assert "17.toml is included too deeply" in refusal(folder, "manifest", "0.toml")


def test_a_boards_tree_with_very_many_regions(tmp_path):
    registers = b"".join(cells(0, 2 * number, 1) for number in range(100_000))
    (tmp_path / "a.dtb").write_bytes(devicetree.flatten(Tree(Node({}, {"a": Node({"reg": registers})}))))
    with pytest.raises(TargetError, match="more regions than the limit of 4096"):
        tree_map.read(tmp_path / "a.dtb")
