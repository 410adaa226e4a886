"""Arm's granule protection check, as a guest at Realm EL2 meets it.

The guest chooses the Realm or the Non-secure address space for each access. The table has no permissions,
so whatever it can reach it can write.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from slicecheck_sdk.layout import Range, Resources
from slicecheck_verifier.claims import GptFilter
from slicecheck_verifier.isolation.spans import Spans

NO_ACCESS, SECURE, NON_SECURE, ROOT, REALM, ANY = 0, 8, 9, 10, 11, 15
GPI_NAMES = {
    NO_ACCESS: "no-access",
    SECURE: "secure",
    NON_SECURE: "non-secure",
    ROOT: "root",
    REALM: "realm",
    ANY: "any",
}
GPCCR_PPS, GPCCR_CACHEABLE, GPCCR_SH, GPCCR_PGS = 0x7, 0xF00, 0x3000, 0xC000
GPCCR_ENABLE, GPCCR_L0GPTSZ = 1 << 16, 0xF << 20
SH_RESERVED, SH_OUTER = 0x1000, 0x2000
SCR_REALM, SCR_IRQ_AND_FIQ = 1 << 62 | 1, 0x6
BUS = "bus"

Space = Literal["realm", "non-secure"]
_ADMITTED: dict[Space, tuple[int, int]] = {"realm": (REALM, ANY), "non-secure": (NON_SECURE, ANY)}
_PROTECTED_BITS = dict(enumerate((32, 36, 40, 42, 44, 48, 52)))
_GRANULES = {0x0000: 4 << 10, 0x4000: 64 << 10, 0x8000: 16 << 10}
_LEVEL_0_SIZES = (0, 4 << 20, 6 << 20, 9 << 20)
# Other bits let accesses skip the check, as GPCP does, or may do so in later versions of the architecture.
_UNDERSTOOD = GPCCR_PPS | GPCCR_CACHEABLE | GPCCR_SH | GPCCR_PGS | GPCCR_ENABLE | GPCCR_L0GPTSZ


class Flaw(NamedTuple):
    expected: str
    found: str


def protected_bits(state: GptFilter) -> int | None:
    """The table covers the addresses below two to this power. None for a reserved encoding."""
    return _PROTECTED_BITS.get(state.gpccr & GPCCR_PPS)


def gpi_name(gpi: int) -> str:
    return GPI_NAMES.get(gpi, f"reserved ({gpi})")


def allows(state: GptFilter, address: int, size: int, space: Space) -> bool:
    """Whether the check passes every byte of this access, made in this physical address space."""
    if not state.gpccr & GPCCR_ENABLE:
        return True
    bits = protected_bits(state)
    if bits is None or _invalid_field(state.gpccr):
        return False
    end = min(address + size, 1 << bits) if space == "non-secure" else address + size
    admitted = Spans(span for span, gpi in state.runs if gpi in _ADMITTED[space])
    return admitted.first_outside(address, end) is None


def find_flaws(state: GptFilter, resources: Resources, writable: Spans, address_bits: int) -> Iterator[Flaw]:
    """Why this state does not confine a guest, on a machine with nothing at or above 2**address_bits."""
    if state.scr & SCR_REALM != SCR_REALM:
        yield Flaw("the Realm security state", f"SCR_EL3 {state.scr:#x}")
    if state.scr & SCR_IRQ_AND_FIQ != SCR_IRQ_AND_FIQ:
        found = f"{state.scr:#x}, with which it can send SGIs and deactivate others' interrupts"
        yield Flaw("SCR_EL3 with IRQ and FIQ set", found)
    if not state.gpccr & GPCCR_ENABLE:
        yield _escape(writable.first_outside(0, 1 << 64) or 0, "the granule protection check is off")
        return
    bits = protected_bits(state)
    if bits is None or _invalid_field(state.gpccr):
        yield Flaw("a valid GPCCR_EL3", f"{state.gpccr:#x}, with {_invalid_field(state.gpccr)}")
    elif unknown := state.gpccr & ~_UNDERSTOOD:
        yield Flaw("a GPCCR_EL3 that checks every access", f"the further bits {unknown:#x}")
    elif flaw := _malformed_table(state, 1 << bits):
        yield flaw
    else:
        if bits < address_bits:
            cause = f"Non-secure accesses are unchecked above {bits} bits"
            yield _escape(1 << bits, f"{cause}, and the policy's platform.address_bits is {address_bits}")
        yield from _table_flaws(state, resources, writable)


def _escape(address: int, cause: str) -> Flaw:
    return Flaw("access only to the claimed resources", f"that it can write {address:#x}: {cause}")


def _invalid_field(gpccr: int) -> str | None:
    if gpccr & GPCCR_PPS not in _PROTECTED_BITS:
        return "a reserved protected size"
    if gpccr & GPCCR_PGS not in _GRANULES:
        return "a reserved granule size"
    if gpccr & GPCCR_L0GPTSZ not in _LEVEL_0_SIZES:
        return "a reserved level 0 size"
    if gpccr & GPCCR_SH == SH_RESERVED:
        return "a reserved shareability"
    if not gpccr & GPCCR_CACHEABLE and gpccr & GPCCR_SH != SH_OUTER:
        return "non-cacheable walks that are not outer shareable"
    return None


def _malformed_table(state: GptFilter, limit: int) -> Flaw | None:
    granule, end = _GRANULES[state.gpccr & GPCCR_PGS], 0
    for span, gpi in state.runs:
        if span.base != end:
            return Flaw(f"a GPT run that starts at {end:#x}", str(span))
        if span.size % granule:
            return Flaw(f"GPT runs of whole {granule:#x}-byte granules", str(span))
        if gpi not in GPI_NAMES:
            return Flaw("a GPI that is not reserved", f"{gpi} at {span.base:#x}")
        end = span.end
    return None if end == limit else Flaw(f"GPT runs that end at {limit:#x}", f"an end at {end:#x}")


def _private_ranges(resources: Resources) -> list[Range]:
    """What no other security state may share with the guest."""
    return [*resources.memory, *(device.window for device in resources.devices if device.name == BUS)]


def _table_flaws(state: GptFilter, resources: Resources, writable: Spans) -> Iterator[Flaw]:
    """The first of each kind, so that the reasons stay few however long the table is."""
    for span, gpi in state.runs:
        if gpi in (REALM, NON_SECURE, ANY):
            address = writable.first_outside(span.base, span.end)
            if address is not None:
                yield _escape(address, f"its GPI is {gpi_name(gpi)}")
                break
    realm = Spans(span for span, gpi in state.runs if gpi == REALM)
    for span in _private_ranges(resources):
        if (address := realm.first_outside(span.base, span.end)) is not None:
            name = next((gpi_name(gpi) for run, gpi in state.runs if address in run), "none")
            yield Flaw("the GPI realm for the slice's memory and bus", f"{name} at {address:#x}")
            break
