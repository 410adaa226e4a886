"""What a slice owns. The verifier and the harness share these definitions."""

from dataclasses import dataclass

ADDRESS_LIMIT = 1 << 64


@dataclass(frozen=True, slots=True, order=True)
class Range:
    """A non-empty run of physical addresses."""

    base: int
    size: int

    def __post_init__(self) -> None:
        if self.base < 0 or self.size <= 0 or self.base + self.size > ADDRESS_LIMIT:
            raise ValueError(f"base {self.base:#x} with size {self.size:#x} is empty or outside 64 bits")

    @property
    def end(self) -> int:
        """The first address after the range."""
        return self.base + self.size

    def __contains__(self, address: int) -> bool:
        return self.base <= address < self.base + self.size

    def covers(self, other: "Range") -> bool:
        return self.base <= other.base and other.end <= self.end

    def overlaps(self, other: "Range") -> bool:
        return self.base < other.end and other.base < self.end

    def __str__(self) -> str:
        return f"{self.base:#x}-{self.end - 1:#x}"


@dataclass(frozen=True, slots=True)
class Device:
    """One window of registers."""

    name: str
    window: Range
    read_only: bool = False
    core: int | None = None
    """Set where every core has such a window, at `base + core * size`, and this is that core's."""
    dma: tuple[Range, ...] = ()
    """The addresses that the device itself can reach."""


@dataclass(frozen=True, slots=True)
class Resources:
    cores: tuple[int, ...] = ()
    memory: tuple[Range, ...] = ()
    devices: tuple[Device, ...] = ()
    cache_ways: int = 0
    """A bit for each way of the shared cache; zero where the cache is not partitioned."""
