"""Which symbols are functions and variables, and what each is called."""

import difflib
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

from slicecheck_scan.errors import ScanError
from slicecheck_scan.load import elf
from slicecheck_scan.load.elf import ElfSymbol
from slicecheck_scan.load.image import Image
from slicecheck_scan.program import Stub, Symbol

_COLD = re.compile(r"(\.cold(\.\d+)?|\.o\.unlikely)$")
_CLONE = re.compile(r"(\.(isra|constprop|part|llvm|lto_priv|__uniq|localalias|specialized|\d+)){1,12}$")
# Assemblers' own labels, mapping symbols, and the padding that Linux puts before each function.
_NOT_AN_ENTRY = (".L", "$", "__pfx_", "__cfi_")
_BOUNDARY = re.compile(r"_+([se]\w*text|\w+_(start|end|begin)|(start|stop|end)_\w+)")


class Extents:
    """Tells whether an address is inside, and not at the start of, any of some symbols."""

    def __init__(self, symbols: Iterable[Symbol]) -> None:
        ordered = sorted(symbols, key=lambda symbol: symbol.address)
        self._starts = [symbol.address for symbol in ordered]
        self._ends = list(accumulate((symbol.address + symbol.size for symbol in ordered), max))

    def __contains__(self, address: int) -> bool:
        before = bisect_right(self._starts, address - 1)
        return before > 0 and address < self._ends[before - 1]


class _Candidate(NamedTuple):
    symbol: ElfSymbol
    source: str
    """The source file of a static function; otherwise the ELF file."""


class Names:
    def __init__(self, images: list[Image], stubs: dict[int, Stub]) -> None:
        self.functions: dict[int, Symbol] = {}
        self.cold_parts: list[Symbol] = []
        self._uses: Counter[str] = Counter()
        self._imports = {stub.name for stub in stubs.values() if stub.kind == "import"}
        self._labels: defaultdict[str, dict[int, Symbol]] = defaultdict(dict)
        self._clones: defaultdict[str, dict[int, Symbol]] = defaultdict(dict)
        candidates: defaultdict[int, list[_Candidate]] = defaultdict(list)
        for image in images:
            self._collect(image, candidates)
        self._choose({address: found for address, found in candidates.items() if address not in stubs})

    def _collect(self, image: Image, candidates: defaultdict[int, list[_Candidate]]) -> None:
        file_name = image.file.path.name.removesuffix(".xz")
        for table in image.tables.values():
            source = file_name
            for symbol in table:
                if symbol.type == elf.STT_FILE:
                    source = symbol.name.rpartition("/")[2] or file_name
                region = image.regions.get(symbol.section)
                if not (region and region.executable and symbol.name) or symbol.name.startswith(
                    _NOT_AN_ENTRY
                ):
                    continue
                address = image.address_of(symbol)
                is_code = symbol.type in (elf.STT_FUNC, elf.STT_GNU_IFUNC, elf.STT_NOTYPE)
                if not is_code or not region.address <= address < region.end:
                    continue
                named = Symbol(symbol.name, address, symbol.size)
                if _COLD.search(symbol.name):
                    self.cold_parts.append(named)
                    continue
                owner = source if symbol.binding == elf.STB_LOCAL else file_name
                candidates[address].append(_Candidate(symbol, owner))
                for label in {symbol.name, f"{owner}:{symbol.name}", f"{file_name}:{symbol.name}"}:
                    self._labels[label][address] = named
                    if clone := _CLONE.search(label):
                        self._clones[label[: clone.start()]][address] = named

    def _choose(self, candidates: dict[int, list[_Candidate]]) -> None:
        best = {address: min(found, key=_preference) for address, found in sorted(candidates.items())}
        sized = [Symbol("", address, candidate.symbol.size) for address, candidate in best.items()]
        inside = Extents(sized + self.cold_parts)
        chosen = {
            address: candidate
            for address, candidate in best.items()
            if candidate.symbol.type != elf.STT_NOTYPE
            or not (address in inside or _BOUNDARY.fullmatch(candidate.symbol.name))
        }
        uses = Counter(candidate.symbol.name for candidate in chosen.values())
        for address, (symbol, source) in chosen.items():
            name = symbol.name if uses[symbol.name] == 1 else f"{source}:{symbol.name}"
            self.add_unique(Symbol(name, address, symbol.size))

    def add_unique(self, function: Symbol) -> None:
        self._uses[function.name] += 1
        if self._uses[function.name] > 1:
            function = function._replace(name=f"{function.name}#{self._uses[function.name]}")
        self.functions[function.address] = self._labels[function.name][function.address] = function

    def matching(self, name: str) -> list[Symbol]:
        """Every function of that name, with the clones that the compiler has made of it."""
        found = self._labels.get(name, {}) | self._clones.get(name, {})
        return [self.functions.get(address, symbol) for address, symbol in sorted(found.items())]

    def only(self, name: str) -> Symbol:
        exact = [self.functions.get(a, symbol) for a, symbol in self._labels.get(name, {}).items()]
        found = exact or self.matching(name)
        if len(found) == 1:
            return found[0]
        if found:
            raise ScanError(f"{name} names several functions; choose from {', '.join(s.name for s in found)}")
        if name in self._imports:
            raise ScanError(f"{name} is only imported; add the file that defines it")
        raise ScanError(
            f"there is no function {name}{suggestion(name, (n for n in self._labels if ':' not in n))}"
        )


def variables(images: list[Image]) -> list[Symbol]:
    by_address = {
        address: Symbol(symbol.name, address, symbol.size)
        for image in images
        for address, symbol in sorted(image.defined, key=lambda pair: pair[1].size)
        if symbol.type == elf.STT_OBJECT and symbol.size
    }
    return list(by_address.values())


def suggestion(name: str, known: Iterable[str]) -> str:
    near = difflib.get_close_matches(name, list(known))
    return f"; did you mean {', '.join(near)}?" if near else ""


def _preference(candidate: _Candidate) -> tuple[bool, bool, bool, bool, int, str]:
    """Orders the aliases of one address, the best name first."""
    name, _, size, kind, binding, _ = candidate.symbol
    untyped = kind == elf.STT_NOTYPE
    marker = untyped and bool(_BOUNDARY.fullmatch(name))
    return untyped, marker, size == 0, binding != elf.STB_GLOBAL, len(name) - len(name.lstrip("_")), name
