from slicecheck_scan.isa.base import Extra, Isa, Special

# A mask, the value under it, and the meaning.
_ENCODINGS: tuple[tuple[int, int, Special], ...] = (
    (0xFFFFFFFF, 0xD50330FF, "fence"),  # sb
    (0xFFFFF0FF, 0xD50330DF, "isb"),
    (0xFFFFF3FF, 0xD503339F, "dsb"),  # of reads and writes; ssbb and pssbb share its other encodings
    (0xFFE0001F, 0xD4200000, "trap"),  # brk
    (0xFFFF0000, 0x00000000, "trap"),  # udf
)


def _extra(code: bytes) -> Extra | None:
    word = int.from_bytes(code[:4], "little")
    return next((Extra(4, special) for mask, value, special in _ENCODINGS if word & mask == value), None)


ISA = Isa(
    language="AARCH64:LE:64:v8A",
    lengths=range(4, 5),
    stack_pointer="sp",
    arguments=tuple(f"x{number}" for number in range(8)),
    result="x0",
    general=tuple(f"x{number}" for number in range(31)),
    flags=("NG", "ZR", "CY", "OV"),
    ignored=("pc", "tmpNG", "tmpZR", "tmpCY", "tmpOV", "shift_carry"),
    extra=_extra,
    fence="sb, or dsb sy and isb",
    is_page_relative=lambda code: code[3] & 0x9F == 0x90,  # adrp
)
