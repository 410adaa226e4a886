"""The code that Linux and Xen patch at boot: fences as on affected hardware, and otherwise every choice."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from slicecheck_scan.load import elf
from slicecheck_scan.load.image import Image, Region
from slicecheck_scan.load.kernel_tables import Table, find_table, jump_at
from slicecheck_scan.load.link import Linker, rows
from slicecheck_scan.load.relocations import KINDS
from slicecheck_scan.program import Stub

_LFENCE = bytes.fromhex("0faee8")
_FENCES = {
    "x86-64": (_LFENCE,),
    # sb; dsb sy or nsh with isb; csdb
    "aarch64": tuple(map(bytes.fromhex, ("ff3003d5", "9f3f03d5df3f03d5", "9f3703d5df3f03d5", "9f2203d5"))),
    "riscv64": (),
}
_NOPS = {"x86-64": b"\x90", "aarch64": bytes.fromhex("1f2003d5"), "riscv64": bytes.fromhex("13000000")}
# clac, stac and mfence move no data.
_INERT = tuple(map(bytes.fromhex, ("0f01ca", "0f01cb", "0faef0")))
_CALL, _JUMP, _CALL_THROUGH_POINTER = b"\xe8", b"\xe9", b"\xff\x15"
_CALL_TO_ITSELF = _CALL + struct.pack("<i", -5)
_FLAG_NOT, _FLAG_DIRECT_CALL = 1, 2


class _Alternative(NamedTuple):
    site: int
    length: int
    replacement: int
    replacement_length: int
    flags: int = 0


class Alternatives:
    """Patches one file's code in memory."""

    def __init__(self, image: Image, linker: Linker, stubs: dict[int, Stub]) -> None:
        self.edges: list[tuple[int, int]] = []
        self._image, self._linker, self._memory, self._stubs = image, linker, linker.memory, stubs
        self._isa = linker.isa
        self._applied = self._kept = self._unscanned = 0
        sections = [".altinstructions", ".alternative"]
        table = find_table(image, self._memory, sections, "__alt_instructions", "__alt_instructions_end")
        sites = defaultdict(list)
        for alternative in self._read(table) if table else ():
            sites[alternative.site].append(alternative)
        self._replacements = image.named(".altinstr_replacement")
        self._displacements = set(self._relative_fields())
        for choices in sites.values():
            self._patch(choices)
        paravirtual = find_table(image, self._memory, [".parainstructions"], "", "")
        for _, site in paravirtual.rows("<Q8x") if paravirtual else ():
            self._call_directly(site)
        if table and self._replacements and self._isa == "x86-64":
            self._replacements.executable = False
        counts = {
            "fences that are patched in at boot are applied, as on affected hardware": self._applied,
            "fences that can be patched out at boot are kept, as on affected hardware": self._kept,
            "replacements that can be patched in at boot are not scanned": self._unscanned,
        }
        linker.notes += [f"{image.file.path.name}: {what} ({n})." for what, n in counts.items() if n]

    def _read(self, table: Table) -> list[_Alternative]:
        def reading(layout: str) -> Iterator[tuple[int, ...]]:
            return ((at + site, at + 4 + new, *rest) for at, site, new, *rest in table.rows(layout))

        # Linux up to 6.2 (with a byte of padding before 5.13), and both kernels on Arm.
        short = [
            [
                _Alternative(site, old, at, new, feature >> 15)
                for site, at, feature, old, new in reading(layout)
            ]
            for layout in ("<iiHBB", "<iiHBBx")
        ]
        linux = [_Alternative(site, old, at, new, flags) for site, at, flags, old, new in reading("<ii2xHBB")]
        xen = [_Alternative(site, old + pad, at, new) for site, at, old, new, pad in reading("<ii2xBBBx")]
        riscv = [_Alternative(site, length, at, length) for site, at, length in reading("<ii2xH4x")]
        # Xen's entries are as long as Linux's from 6.3, under which they have no length or impossible flags.
        x86 = [*short, linux if any(entry.length for entry in linux) else [], xen]
        readings = {"x86-64": x86, "aarch64": short[:1], "riscv64": [riscv]}[self._isa]
        return table.first_fit(readings, self._makes_sense)

    def _makes_sense(self, entry: _Alternative) -> bool:
        return (
            entry.flags < 0x100
            and entry.replacement_length <= entry.length
            and (not entry.length or self._memory.is_code(entry.site))
            and (not entry.replacement_length or self._memory.at(entry.replacement) is not None)
        )

    def _patch(self, choices: list[_Alternative]) -> None:
        site, length = choices[0].site, max(choice.length for choice in choices)
        original = self._memory.read(site, length)
        codes = [self._memory.read(choice.replacement, choice.replacement_length) for choice in choices]
        if self._is_fence(original):
            self._kept += not all(map(self._is_fence, codes))
            return
        # Only a bare fence is certain. `lfence; rdtsc` gives way to `rdtscp` on any recent processor.
        if fence := next(filter(self._is_fence, codes), None):
            self._overwrite(site, length, fence)
            self._applied += 1
            return
        if self._isa == "x86-64" and original.startswith(_CALL_THROUGH_POINTER):
            for choice, code in zip(choices, codes, strict=True):
                if choice.flags == _FLAG_NOT and not code.startswith((_CALL, _JUMP)):
                    # A paravirtual operation's native form, which a hypervisor's kernel uses.
                    self._overwrite(site, length, self._moved(choice, code, site))
                    return
        for choice, code in zip(choices, codes, strict=True):
            if choice.flags & _FLAG_DIRECT_CALL:
                self._call_directly(site)
            else:
                self._offer(choice, code, site + length)

    def _offer(self, choice: _Alternative, code: bytes, end: int) -> None:
        """Adds the path through a replacement beside the path through the original."""
        if code and (jump := jump_at(self._isa, self._memory, choice.replacement)):
            self.edges.append((choice.site, jump[0]))
        elif not self._without_nops(code) or code in _INERT:
            if choice.length and (self._memory.read(choice.site, 1) == _CALL or self._jumps(choice.site)):
                self.edges.append((choice.site, end))
        elif self._isa != "x86-64":
            self._unscanned += 1
            if self._jumps(choice.site):
                self.edges.append((choice.site, end))
        elif code != _CALL_TO_ITSELF:  # Xen's placeholder for a call through a pointer that it makes direct.
            self.edges.append((choice.site, self._copy(choice, code, end)))

    def _copy(self, choice: _Alternative, code: bytes, end: int) -> int:
        """Replacements lie end to end, so each is copied to where a jump back can follow it."""
        home = self._memory.at(choice.replacement)
        assert home
        address = self._memory.next_free(16)
        back = _JUMP + self._displacement(end - address - len(code) - 5)
        data = bytearray(self._moved(choice, code, address) + back)
        shown = home.shown_address + choice.replacement - home.address
        self._memory.add(Region(home.name, address, len(data), data, True, False, home.path, shown))
        return address

    def _moved(self, choice: _Alternative, code: bytes, address: int) -> bytes:
        moved = bytearray(code)
        for offset in range(len(code) - 3):
            if choice.replacement + offset in self._displacements or (offset == 1 and code[:1] == _CALL):
                (old,) = struct.unpack_from("<i", code, offset)
                moved[offset : offset + 4] = self._displacement(old + choice.replacement - address)
        return bytes(moved)

    def _relative_fields(self) -> Iterator[int]:
        for table in self._image.file.headers if self._image.relocatable else ():
            if self._replacements and table.type == elf.SHT_RELA and table.info == self._replacements.index:
                for offset, kind, _, _ in rows(self._image, table):
                    if KINDS[self._isa][kind].formula == "relative":
                        yield self._replacements.address + offset

    def _call_directly(self, site: int) -> None:
        """Linux makes a call through `pv_ops` a direct one. In a module, that is a call to an import."""
        code, operations = self._memory.read(site, 6), self._linker.undefined.get("pv_ops")
        if operations and code.startswith(_CALL_THROUGH_POINTER):
            slot = site + 6 + int.from_bytes(code[2:], "little", signed=True)
            self._stubs[slot] = Stub("import", f"pv_ops+{slot - operations:#x}")
            self._overwrite(site, 6, _CALL + self._displacement(slot - site - 5))

    def _overwrite(self, site: int, length: int, code: bytes) -> None:
        self._memory.write(site, (code + _NOPS[self._isa] * length)[:length])

    def _jumps(self, site: int) -> bool:
        return jump_at(self._isa, self._memory, site) is not None

    def _is_fence(self, code: bytes) -> bool:
        return self._without_nops(code) in _FENCES[self._isa]

    def _without_nops(self, code: bytes) -> bytes:
        while code.endswith(_NOPS[self._isa]):
            code = code.removesuffix(_NOPS[self._isa])
        return code

    @staticmethod
    def _displacement(value: int) -> bytes:
        return struct.pack("<i", value)
