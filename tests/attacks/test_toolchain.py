"""The cache of what slicecheck compiles itself."""

from slicecheck_attacks.build import toolchain
from slicecheck_attacks.isa import ISAS


def test_a_change_to_an_included_file_of_any_name_is_built():
    def image(table):
        sources = {"start.S": b'.text\n.globl start\nstart:\n#include "table.inc"\n', "table.inc": table}
        return toolchain.program(ISAS["riscv64"], "mine", sources, ["start.S"], 0x1000, 0x1000).read_bytes()

    assert b"open" in image(b'.ascii "open"')
    assert b"shut" in image(b'.ascii "shut"')
