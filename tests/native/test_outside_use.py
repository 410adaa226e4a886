"""What docs/c-libraries.md promises to those who put the libraries in their own build."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from native.build import ROOT, SDK, WARNINGS, ZIG, run

PAGE = (ROOT / "docs/c-libraries.md").read_text()
STRICT = ["-std=c11", "-Wpedantic", "-ffreestanding", *WARNINGS]


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def symbols(folder):
    """The global names that a folder's objects define, and those that they need from elsewhere."""
    defined, needed = set(), set()
    for path in folder.glob("*.o"):
        with path.open("rb") as file:
            for symbol in ELFFile(file).get_section_by_name(".symtab").iter_symbols():
                if symbol["st_info"]["bind"] != "STB_LOCAL":
                    (needed if symbol["st_shndx"] == "SHN_UNDEF" else defined).add(symbol.name)
    return defined, needed


NOT_IN_EXAMPLES = {"slice_read_layout", "slice_get_own_token"}
API = {"slice_get_token", "slice_extend", "slice_encode_platform", "slice_encode_token", *NOT_IN_EXAMPLES}


@pytest.mark.parametrize("level", ["-O0", "-Os", "-O2"])
@pytest.mark.parametrize("isa", ["riscv64", "aarch64"])
def test_the_libraries_need_no_symbol_and_export_only_their_api(tmp_path, isa, level):
    headers = ["-nostdinc", "-isystem", ZIG.parent / "lib/include"]
    run(
        ZIG,
        "clang",
        f"--target={isa}-none-elf",
        level,
        *STRICT,
        *headers,
        "-c",
        *SDK.glob("*.c"),
        cwd=tmp_path,
    )
    assert symbols(tmp_path) == (API, set())


def test_the_examples_build_against_the_installed_package(gcc, tmp_path):
    [commands] = examples("sh")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["sh", "-ec", commands], cwd=tmp_path, env=os.environ | {"PATH": path}, check=True)
    for index, example in enumerate(examples("c")):
        source = tmp_path / f"example{index}.c"
        source.write_text(example)
        run(gcc, *STRICT, "-I", SDK, "-c", source, cwd=tmp_path)
    defined, needed = symbols(tmp_path)
    assert defined == API | {"attest", "at_boot", "on_request"}
    assert {name for name in needed if name.startswith("slice_")} == API - NOT_IN_EXAMPLES
