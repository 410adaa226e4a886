from slicecheck_scan.bits import sign_extend
from slicecheck_scan.isa.base import MODEL_OFFSET, Branch, Extra, Isa, Special, VaOffset

# A mask, the value under it, and the meaning.
_ENCODINGS: tuple[tuple[int, int, Special], ...] = (
    (0xFFFFFFFF, 0xD50330FF, "fence"),  # sb
    (0xFFFFF0FF, 0xD50330DF, "isb"),
    (0xFFFFF3FF, 0xD503339F, "dsb"),  # of reads and writes; ssbb and pssbb share its other encodings
    (0xFFE0001F, 0xD4200000, "trap"),  # brk
    (0xFFFF0000, 0x00000000, "trap"),  # udf
)
# A mask, the value under it, and the lowest bit and width of the offset in words.
_BRANCHES = (
    (0x7C000000, 0x14000000, 0, 26),  # b and bl
    (0xFF000010, 0x54000000, 5, 19),  # b.cond
    (0x7E000000, 0x34000000, 5, 19),  # cbz and cbnz
    (0x7E000000, 0x36000000, 5, 14),  # tbz and tbnz
)


def _extra(code: bytes) -> Extra | None:
    word = int.from_bytes(code[:4], "little")
    return next((Extra(4, special) for mask, value, special in _ENCODINGS if word & mask == value), None)


def _branch(code: bytes) -> Branch | None:
    word = int.from_bytes(code[:4], "little")
    for mask, value, shift, width in _BRANCHES:
        if word & mask == value:
            model = word & ~((1 << width) - 1 << shift) | MODEL_OFFSET // 4 << shift
            return Branch(model.to_bytes(4, "little"), 4 * sign_extend(word >> shift, width))
    return None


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
    branch=_branch,
    # __gr_offs and __vr_offs, which count up to zero.
    va_offsets=(
        VaOffset(tuple(-room & 0xFFFFFFFF for room in (0, 7, 8, 15, 16)), -16, -24),
        VaOffset(tuple(-room & 0xFFFFFFFF for room in (0, 15, 16)), -12, -28),
    ),
)
