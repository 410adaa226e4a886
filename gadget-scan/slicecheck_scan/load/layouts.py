"""Finds a field's offsets in a structure, whichever format describes it."""

import re
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from slicecheck_scan.errors import ScanError
from slicecheck_scan.load.symbols import suggestion

_PATH = re.compile(r"(?:(?:struct|union) +)?(\w+)((?:\.\w+|\[[0-9]{1,9}\])+)")
_STEP = re.compile(r"\.(\w+)|\[(\d+)\]")


class Member(NamedTuple):
    name: str
    """Empty for an anonymous structure or union."""
    bit_offset: int
    bits: int
    """Zero unless it is a bit field."""
    layout: Callable[[], "Layout"]


class Layout(NamedTuple):
    kind: Literal["structure", "array", "pointer", "scalar"]
    size: int
    members: tuple[Member, ...] = ()
    element: "Layout | None" = None


def structure_name(path: str) -> str:
    return _parse(path)[1]


def offsets(path: str, layout: Layout) -> range:
    match = _parse(path)
    walked, bit_offset, bits = match[1], 0, 0
    for step in _STEP.finditer(match[2]):
        if layout.kind == "pointer":
            raise ScanError(f"{path}: {walked} is a pointer; start from the structure that it points to")
        if step[1]:
            members = {member.name: member for member in _flattened(layout)}
            if step[1] not in members:
                raise ScanError(f"{path}: {walked} has no field {step[1]}{suggestion(step[1], members)}")
            member = members[step[1]]
            bit_offset, bits, layout = bit_offset + member.bit_offset, member.bits, member.layout()
        elif layout.element is None or 0 < layout.size <= int(step[2]) * layout.element.size:
            raise ScanError(f"{path}: {walked} has no element {step[2]}")
        else:
            layout = layout.element
            bit_offset += 8 * int(step[2]) * layout.size
        walked += step[0]
    if not layout.size:
        raise ScanError(f"{path} has no size; name its elements, as in {path}[0]")
    return range(bit_offset // 8, (bit_offset + (bits or 8 * layout.size) + 7) // 8)


def _parse(path: str) -> re.Match[str]:
    match = _PATH.fullmatch(path.strip())
    if match is None:
        raise ScanError(
            f"{path!r} is not a field; write it as in kvm_vcpu.arch.regs or kvm_vcpu.arch.regs[0]"
        )
    return match


def _flattened(layout: Layout, start: int = 0) -> Iterator[Member]:
    for member in layout.members:
        if member.name:
            yield member._replace(bit_offset=start + member.bit_offset)
        else:
            yield from _flattened(member.layout(), start + member.bit_offset)
