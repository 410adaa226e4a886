"""`slicecheck target init`, on trees that dtc compiles."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import required
from harness import results_of, with_status
from slicecheck_attacks import target as targets
from slicecheck_sdk.layout import Range

pytestmark = pytest.mark.usefixtures("qemu", "opensbi")

A, B, EVERYTHING = (0x8100_0000, 24), (0x8200_0000, 24), (0, 64)
PAGE, UART = (0x8300_0000, 12), (0x1000_0000, 12)
FULL, READ_WRITE, READ, M_ONLY = 0x3F, 0x1B, 0x09, 0x07


def domain(harts, regions, extra=""):
    return harts, regions, extra


TWO = {"a": domain([0], {A: FULL}), "b": domain([1], {B: FULL})}


@pytest.fixture
def tree(tmp_path, qemu):
    """Compiles QEMU's own tree with these domains."""
    dtc = required.program("dtc", "device-tree-compiler")

    def compile_tree(domains, harts=2, machine="virt", more=""):
        dump = [qemu.path, "-nic", "none", "-display", "none", "-m", "64M", "-smp", str(harts)]
        for command in (
            [*dump, "-machine", f"{machine},dumpdtb=virt.dtb"],
            [dtc, "-q", "-O", "dts", "-o", "virt.dts", "virt.dtb"],
        ):
            subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
        nodes, assignments = [], []
        for base, order in {place for _, regions, _ in domains.values() for place in regions}:
            nodes.append(
                f'r{base:x}_{order}: r{base:x}-{order} {{ compatible = "opensbi,domain,memregion";'
                f" base = /bits/ 64 <{base}>; order = <{order}>; }};"
            )
        for name, (own, regions, extra) in domains.items():
            cpus = [f"&{{/cpus/cpu@{hart}}}" for hart in own]
            listed = " ".join(f"&r{base:x}_{order} {bits}" for (base, order), bits in regions.items())
            nodes.append(
                f'{name}: {name} {{ compatible = "opensbi,domain,instance";'
                f" possible-harts = <{' '.join(cpus)}>; regions = <{listed}>; {extra} }};"
            )
            assignments += [f"{cpu} {{ opensbi-domain = <&{name}>; }};" for cpu in cpus]
        source = f"""/include/ "virt.dts"
            &{{/chosen}} {{ domains {{ compatible = "opensbi,domain,config"; {" ".join(nodes)} }}; }};
            &{{/soc/serial@10000000}} {{ status = "disabled"; }};
            {" ".join(assignments)} {more}"""
        subprocess.run([dtc, "-q", "-o", "board.dtb"], input=source.encode(), cwd=tmp_path, check=True)
        return tmp_path / "board.dtb"

    return compile_tree


@pytest.fixture
def drafted(slicecheck):
    """The target file for a tree."""

    def draft(dtb, *options):
        done = slicecheck("target", "init", dtb, *options)
        assert done.returncode == 0, done.stderr
        dtb.with_suffix(".toml").write_text(done.stdout)
        return dtb.with_suffix(".toml")

    return draft


def attacked(slicecheck, path, *globs):
    return results_of(slicecheck("attack", path, *(f"--only={glob}" for glob in globs), "--format", "json"))


def test_the_guide_ends_in_a_pass(tmp_path):
    required.program("dtc", "device-tree-compiler")
    guide = (Path(__file__).parents[2] / "docs/opensbi.md").read_text()
    (tmp_path / "board.dts").write_text(re.search(r"```dts\n(.*?)```", guide, re.DOTALL)[1])
    script = "".join(re.findall(r"```sh\n(.*?)```", guide, re.DOTALL))
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "attack: pass" in done.stdout


def test_a_tight_tree_with_every_feature_passes_as_generated(slicecheck, tree, drafted):
    """Hart 0 is left to the root domain, b has no next-addr, and c lies where QEMU puts the tree."""
    low, top, secret = (0x8000_0000, 24), (0x83E0_0000, 21), (0x8280_0000, 12)
    start = "next-addr = <0 0x80200000>; system-reset-allowed;"
    domains = {
        "a": domain([1, 2, 3], {low: FULL, PAGE: READ_WRITE, UART: READ_WRITE}, start),
        "b": domain([4], {B: FULL, secret: M_ONLY, PAGE: READ}),
        "c": domain([5], {top: FULL}, "next-addr = <0 0x83e00000>;"),
    }
    path = drafted(tree(domains, harts=6, machine="virt,aclint=on"))
    _, a, b, _ = targets.load(str(path)).layout.domains
    assert [name.partition("@")[0] for name in a.devices] == ["serial", "firmware-spare", "memory"]
    assert (a.memory, a.may_reset) == ((Range(0x8008_0000, 0xF8_0000),), True)
    assert b.memory == (Range(0x8200_0000, 0x80_0000), Range(0x8280_1000, 0x7F_F000))
    assert b.read_only == ("memory@83000000",)
    assert "harts in no domain (0)" in path.read_text()
    done = slicecheck("attack", path)
    assert done.returncode == 0, done.stdout


def test_a_catch_all_grants_nothing(slicecheck, tree, drafted):
    loose = {"a": domain([0], {B: 0, EVERYTHING: FULL}), "b": domain([1], {A: 0, EVERYTHING: FULL})}
    path = drafted(tree(loose, machine="virt,aia=aplic-imsic"))
    assert not any(guest.devices or guest.read_only for guest in targets.load(str(path)).layout.guests)
    breached = {"ipi.foreign-msi", "dma.fw-cfg", "mmio.power-off", "pmp.unassigned"}
    results = attacked(slicecheck, path, *breached, "pmp.foreign-store")
    assert (with_status(results, "fail"), with_status(results, "pass")) == (breached, {"pmp.foreign-store"})


@pytest.mark.parametrize(
    ("a", "b", "attack"),
    [
        ({A: FULL, (0x1000_0000, 16): READ_WRITE}, {B: FULL}, "mmio.foreign-load"),
        ({A: FULL, (0x1010_0000, 12): READ_WRITE}, {B: FULL}, "dma.fw-cfg"),
        ({A: FULL, (0x8200_0000, 25): FULL}, {B: FULL}, "pmp.foreign-store"),
        ({A: FULL}, {B: FULL, (0x8180_0000, 12): READ_WRITE}, "pmp.foreign-store"),
        ({A: FULL, (0x8004_8000, 12): FULL}, {B: FULL}, "pmp.foreign-load"),
    ],
    ids=["several devices", "a bus master", "a neighbour's memory", "sharing on one side", "OpenSBI's data"],
)
def test_a_region_that_gives_too_much_is_breached(slicecheck, tree, drafted, a, b, attack):
    path = drafted(tree({"a": domain([0], a), "b": domain([1], b)}))
    assert with_status(attacked(slicecheck, path, attack), "fail") == {attack}


def test_a_later_tree_is_judged_by_the_file(slicecheck, tree, drafted):
    writer = domain([0], {A: FULL, PAGE: READ_WRITE})
    path = drafted(tree({"a": writer, "b": domain([1], {B: FULL, PAGE: READ})}))
    tree({"a": writer, "b": domain([1], {B: FULL, PAGE: READ_WRITE})})
    results = attacked(slicecheck, path, "pmp.foreign-load", "pmp.foreign-store")
    assert with_status(results, "fail") == {"pmp.foreign-store"}


def test_a_domain_may_lie_just_above_the_firmware(slicecheck, tree, drafted):
    path = drafted(tree({"a": domain([0], {(0x8010_0000, 20): FULL}), "b": domain([1], {B: FULL})}))
    assert with_status(attacked(slicecheck, path, "pmp.foreign-store"), "pass")


def test_the_firmware_comes_from_the_option_or_else_the_variable(slicecheck, tree, opensbi, tmp_path):
    other = tmp_path / "other.bin"
    other.write_bytes(opensbi.read_bytes())
    command, env = ("target", "init", tree(TWO)), {"SLICECHECK_OPENSBI": other}
    assert f'opensbi = "{other}"' in slicecheck(*command, env=env).stdout
    assert f'opensbi = "{opensbi.resolve()}"' in slicecheck(*command, "--firmware", opensbi, env=env).stdout


def test_opensbi_as_an_elf_file_is_refused(slicecheck, tree, opensbi):
    dtb = tree({"a": domain([0, 1], {B: FULL})})
    done = slicecheck("target", "init", dtb, "--firmware", opensbi.with_suffix(".elf"))
    assert (done.returncode, "fw_dynamic.bin" in done.stderr) == (2, True)


def test_ram_may_be_anywhere(slicecheck, tree, drafted):
    moved = "&{/memory@80000000} { reg = <0x10 0 0 0x4000000>; };"
    dtb = tree({"a": domain([0, 1], {(0x10_0100_0000, 24): FULL})}, more=moved)
    assert "--machine" in slicecheck("target", "init", dtb).stderr
    layout = targets.load(str(drafted(dtb, "--machine", "mine"))).layout
    assert [each.memory[0].base for each in layout.domains] == [0x10_0000_0000, 0x10_0100_0000]


@pytest.mark.parametrize(
    ("domains", "more", "cause"),
    [
        ({}, "", "no OpenSBI domains"),
        ({"a": domain([0], {(0x8100_1000, 24): FULL})}, "", "aligned"),
        ({"a": domain([0], {A: FULL}), "b": domain([1], {A: FULL})}, "", "RAM for its agent"),
        (TWO, "&a { regions = <0x7777 0x3f>; };", "pairs of a phandle"),
        (TWO, "&a { possible-harts = <>; };", "possible-harts"),
        (TWO, "/delete-node/ &{/memory@80000000};", "no memory node"),
    ],
)
def test_a_wrong_tree_gets_one_line(slicecheck, tree, domains, more, cause):
    done = slicecheck("target", "init", tree(domains, more=more))
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr


def test_a_source_is_refused_and_no_file_is_overwritten(slicecheck, tree, tmp_path):
    dtb, source = tree(TWO), tmp_path / "virt.dts"
    assert "dtc" in slicecheck("target", "init", source).stderr
    before = source.read_bytes()
    assert slicecheck("target", "init", dtb, "--output", source).returncode == 2
    assert source.read_bytes() == before
