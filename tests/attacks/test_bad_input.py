"""Wrong target files and patches get one line and exit code 2."""

import pytest

from harness import copy_of
from slicecheck_attacks import target as targets
from slicecheck_attacks.build import mutants

PATCH = mutants.find(targets.load("core-slicing"), "no-lock").text


def assert_refused(done, said):
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1), done.stderr
    assert said in done.stderr


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("version = 1", "version = 2", "version"),
        ("version = 1", "version = = 1", "line 1"),
        ("[machine]", "[machine]\ncolour = 1", "unknown field `colour` - at `$.machine`"),
        ('"-bios"', '"-enable-kvm", "-bios"', "-enable-kvm is not allowed"),
        ('"-bios"', '"-M", "accel=kvm", "-bios"', "accel=kvm is not allowed"),
        ('"-bios"', '"-semihosting", "-bios"', "not allowed"),
        ("cores = [3]", "cores = [2]", "core 2 is listed twice"),
        ("cores = [3]", "cores = [30]", "lacks"),
        ("base = 0x8060_0000", "base = 0x805f_0000", "a and b overlaps"),
        ("size = 0x22_0000", "size = 0", "empty"),
        ("size = 0x22_0000", "size = 0x1000", "agent of domain b needs"),
        ('privilege = "machine"', 'privilege = "root"', "must be one of"),
        ('read_only = ["mtime"]', 'read_only = ["clock"]', "clock, which is not listed"),
        ('driver = "core-slicing"', 'driver = "mine"', "driver"),
        ('isa = "riscv64"', 'isa = "vax"', "isa must be"),
    ],
)
def test_a_wrong_target_file(slicecheck, qemu, tmp_path, old, new, said):
    assert_refused(slicecheck("attack", copy_of("core-slicing", tmp_path, old, new)), said)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["nowhere.toml"], "neither a file nor a built-in target"),
        (["core-slicing", "--only", "pnp.*"], "no attack matches pnp.*"),
        (["core-slicing", "--mutant", "nothing"], "neither a file nor a mutant"),
        (["quarantine", "--transport", "serial"], "x86_64 has no UART driver"),
    ],
)
def test_a_wrong_name(slicecheck, qemu, arguments, said):
    assert_refused(slicecheck("attack", *arguments), said)


@pytest.mark.parametrize("name", ["board.dtb", "fw_dynamic.bin"])
def test_firmware_in_place_of_its_target_file(slicecheck, tmp_path, name):
    (tmp_path / name).write_bytes(b"\xd0\x0d\xfe\xed")
    assert_refused(slicecheck("attack", tmp_path / name), "slicecheck target init")


@pytest.mark.parametrize(
    ("patch", "said"),
    [
        ("hello\n", "not a unified diff"),
        (PATCH.replace("*used < PMP_ENTRIES", "*used  < PMP_ENTRIES"), "does not match riscv/pmp.c"),
        (PATCH.replace("riscv/pmp.c", "../agent/interpret.c"), "not in the firmware's source"),
        (PATCH.replace("= config;", "= PMP_LOCK | config;"), "does not change the firmware's binary"),
    ],
)
def test_a_wrong_patch(slicecheck, tmp_path, patch, said):
    (tmp_path / "mine.patch").write_text(patch)
    assert_refused(slicecheck("build", "core-slicing", "--mutant", tmp_path / "mine.patch"), said)


def test_a_patch_that_does_not_compile_names_the_error(slicecheck, tmp_path):
    (tmp_path / "mine.patch").write_text(PATCH.replace("= config;", "= confug;"))
    done = slicecheck("build", "core-slicing", "--mutant", tmp_path / "mine.patch")
    assert (done.returncode, "confug" in done.stderr) == (3, True)


def test_files_saved_on_windows_give_the_same_build(slicecheck, tmp_path):
    target, patch = copy_of("core-slicing", tmp_path), tmp_path / "mine.patch"
    target.write_text(target.read_text(), encoding="utf-8-sig", newline="\r\n")
    patch.write_text(PATCH, encoding="utf-8-sig", newline="\r\n")
    expected = slicecheck("build", "core-slicing", "--mutant", "no-lock").stdout
    assert expected.count(".elf\n") == 2
    assert slicecheck("build", target, "--mutant", patch).stdout == expected


def test_a_report_never_replaces_an_input(slicecheck, tmp_path):
    target = copy_of("core-slicing", tmp_path)
    text = target.read_text()
    assert_refused(slicecheck("attack", target, "--output", tmp_path / "." / target.name), "would overwrite")
    assert target.read_text() == text


def test_a_mutant_that_is_aimed_at_no_attack_is_not_left_out(slicecheck, qemu, tmp_path):
    (tmp_path / "mine.patch").write_text(PATCH.replace("Proves: ", "Proves: pnp.*\nNot: "))
    both = ("--mutant", "no-lock", "--mutant", tmp_path / "mine.patch")
    assert_refused(slicecheck("attack", "core-slicing", "--mutants", *both), "mine matches no attack")
