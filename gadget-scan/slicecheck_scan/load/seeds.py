"""Where functions start that have no symbol."""

import struct
from collections.abc import Iterator

from slicecheck_scan.load.image import Image, Region
from slicecheck_scan.load.link import Linker
from slicecheck_scan.load.symbols import Extents, Names
from slicecheck_scan.program import Stub, Symbol

_POINTER_ARRAYS = (".init_array", ".fini_array", ".preinit_array", ".ctors", ".dtors")
_ALIGNMENT = {"x86-64": 1, "aarch64": 4, "riscv64": 2}
# The low four bits of a DW_EH_PE encoding.
_FORMATS = {0x0: "Q", 0x2: "H", 0x3: "I", 0x4: "Q", 0xA: "h", 0xB: "i", 0xC: "q"}
_PC_RELATIVE = 0x10


def add_unnamed_functions(image: Image, linker: Linker, names: Names, stubs: dict[int, Stub]) -> None:
    memory = linker.memory
    frames = image.named(".eh_frame")
    sizes = dict(_unwound(frames, image.bias)) if frames else {}
    starts = set(sizes)
    if not image.relocatable:
        starts.add(image.file.entry + image.bias)
    if not image.has_symbols:
        # Zeros are no instruction that starts a function: this is data kept among code.
        starts |= {pointer for pointer in linker.pointers if any(memory.read(pointer, 4))}
        for region in image.regions.values():
            if region.name.startswith(_POINTER_ARRAYS):
                starts |= set(
                    map(memory.pointer_at, range(region.address, region.address + len(region.data), 8))
                )
            elif region.name.startswith((".text", ".init", ".fini")) and any(region.data[:4]):
                starts.add(region.address)
    known = [*names.functions.values(), *names.cold_parts]
    inside = Extents([*known, *(Symbol("", address, size) for address, size in sizes.items())])
    for address in sorted(starts - stubs.keys() - {symbol.address for symbol in known}):
        home = memory.at(address)
        if not (home and home.executable and home.path == image.file.path):
            continue
        if address not in inside and address % _ALIGNMENT[linker.isa] == 0:
            name = f"sub_{address - home.address + home.shown_address:x}"
            names.add_unique(Symbol(name, address, sizes.get(address, 0)))


def _unwound(frames: Region, bias: int) -> Iterator[tuple[int, int]]:
    """The start and size of the code that each entry of .eh_frame describes."""
    data, offset = frames.data, 0
    encodings: dict[int, int] = {}
    while offset + 8 <= len(data):
        length, back = struct.unpack_from("<II", data, offset)
        if length and back == 0:
            encodings[offset] = _address_encoding(data, offset + 8)
        elif length and (encoding := encodings[offset + 4 - back]) & 15 in _FORMATS:
            start, size = struct.unpack_from("<2" + _FORMATS[encoding & 15], data, offset + 8)
            yield start + (frames.address + offset + 8 if encoding & _PC_RELATIVE else bias), size
        offset += 4 + length


def _address_encoding(data: bytearray, offset: int) -> int:
    """From a common information entry, after its identifier."""
    end = data.index(0, offset + 1)
    augmentation, offset = data[offset + 1 : end], end + 1
    if not augmentation.startswith(b"z"):
        return 0
    # Two alignment factors, the return address's register and the augmentation's length.
    for _ in range(4):
        while data[offset] & 0x80:
            offset += 1
        offset += 1
    for letter in augmentation.decode():
        if letter == "R":
            return data[offset]
        if letter == "P":
            offset += struct.calcsize(_FORMATS[data[offset] & 15])
        offset += letter in "PL"
    return 0
