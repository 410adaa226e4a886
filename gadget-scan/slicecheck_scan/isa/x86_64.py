import re

from slicecheck_scan.isa.base import MODEL_OFFSET, Branch, Extra, Isa, Special, VaOffset

_ENCODINGS: dict[bytes, Special] = {
    rb"\x0f\xae[\xe8-\xef]|\x0f\x01\xe8": "fence",  # lfence, serialize
    rb"\xcc|\x0f\x0b": "trap",  # int3, ud2
    rb"\x0f\x01[\xd8\xc2\xc3]": "vm-exit",  # vmrun, vmlaunch, vmresume
    rb"[\xf2\xf3]\x0f\x01\xca": "return",  # erets, eretu
    rb"\xf4|\xcd.|\x66\x0f\x01[\xcc-\xcf]": "plain",  # hlt, int, and TDX's calls
}
_PATTERN = re.compile(b"|".join(b"(%s)" % pattern for pattern in _ENCODINGS), re.DOTALL)
_MEANINGS = list(_ENCODINGS.values())
_NEAR_BRANCH = re.compile(rb"([\xe8\xe9]|\x0f[\x80-\x8f])(....)", re.DOTALL)  # call, jmp and jcc


def _extra(code: bytes) -> Extra | None:
    found = _PATTERN.match(code)
    return Extra(found.end(), _MEANINGS[(found.lastindex or 1) - 1]) if found else None


def _branch(code: bytes) -> Branch | None:
    if not (found := _NEAR_BRANCH.match(code)):
        return None
    model = found[1] + (MODEL_OFFSET - found.end()).to_bytes(4, "little")
    return Branch(model, found.end() + int.from_bytes(found[2], "little", signed=True))


ISA = Isa(
    language="x86:LE:64:default",
    lengths=range(1, 16),
    stack_pointer="RSP",
    arguments=("RDI", "RSI", "RDX", "RCX", "R8", "R9"),
    result="RAX",
    general=("RAX", "RBX", "RCX", "RDX", "RSI", "RDI", "RBP", *(f"R{number}" for number in range(8, 16))),
    flags=("CF", "ZF", "SF", "OF"),
    ignored=("PF", "AF", "DF", "IF", "TF", "AC", "ID", "NT", "RF", "VM", "VIF", "VIP", "RIP"),
    extra=_extra,
    fence="lfence",
    branch=_branch,
    # gp_offset and fp_offset, each with room for one or two more registers.
    va_offsets=(
        VaOffset((31, 32, 33, 39, 40, 41, 47, 48), 16, 8),
        VaOffset((143, 144, 145, 159, 160, 161, 175, 176), 12, 4),
    ),
)
