"""What a Linux guest sees of its machine. `root` is the folder that holds its dev, proc and sys."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from slicecheck_sdk.errors import LayoutError, SourceError, UsageError
from slicecheck_sdk.layout import Range, Resources

ROOT = Path("/")
TREE = "sys/firmware/devicetree/base"
PIN = "slicecheck.verifier"
_CELL = 4


@contextmanager
def reading(what: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise SourceError(f"cannot read {what}: {error}") from error


def pinned_verifier(root: Path = ROOT) -> str:
    """The fingerprint on the kernel command line, which the host cannot change without failing the policy."""
    with reading("the kernel command line"):
        words = (root / "proc/cmdline").read_text(errors="replace").replace('"', "").split()
    pins = {word.partition("=")[2] for word in words if word.startswith(f"{PIN}=")}
    if len(pins) != 1:
        raise UsageError(f"the kernel command line needs one {PIN}=FINGERPRINT, and has {len(pins)}")
    return as_fingerprint(pins.pop())


def as_fingerprint(text: str) -> str:
    if not re.fullmatch(r"[0-9a-fA-F]{64}", text.strip()):
        raise UsageError(f"a verifier's fingerprint is 64 hex digits, not {text[:80]!r}")
    return text.strip().lower()


def tree_windows(name: str, value: str, root: Path = ROOT) -> Iterator[Range]:
    """The addresses of each device-tree node whose property `name` lists `value`."""
    for found in sorted((root / TREE).rglob(name)):
        if value.encode() not in found.read_bytes().split(b"\0"):
            continue
        node = found.parent
        address, size = (
            _CELL * int.from_bytes((node.parent / cells).read_bytes())
            for cells in ("#address-cells", "#size-cells")
        )
        reg = (node / "reg").read_bytes()
        if not address or not size or len(reg) % (address + size):
            raise ValueError(f"{node.name}/reg does not hold whole addresses and sizes")
        for at in range(0, len(reg), address + size):
            entry = reg[at : at + address + size]
            yield Range(int.from_bytes(entry[:address]), int.from_bytes(entry[address:]))


def online_cores(root: Path = ROOT) -> list[int]:
    """By the hardware's numbers, which are not Linux's."""
    cpus = root / "sys/devices/system/cpu"
    spans = (span.split("-") for span in (cpus / "online").read_text().split(","))
    numbers = (number for span in spans for number in range(int(span[0]), int(span[-1]) + 1))
    return sorted(int.from_bytes((cpus / f"cpu{number}/of_node/reg").read_bytes()) for number in numbers)


def memory_in_use(root: Path = ROOT) -> list[Range]:
    spans = re.findall(r"(?m)^([0-9a-f]+)-([0-9a-f]+) : System RAM", (root / "proc/iomem").read_text())
    return [Range(int(first, 16), int(last, 16) + 1 - int(first, 16)) for first, last in spans]


def compare_layout(attested: Resources, root: Path = ROOT) -> None:
    """Firmware may keep some memory from the kernel, so only the device tree must list all of it."""
    faults = []
    if (cores := online_cores(root)) != sorted(attested.cores):
        faults.append(f"cores {cores} are online, but {sorted(attested.cores)} are attested")
    owned = _joined(list(attested.memory))
    if (listed := _joined(list(tree_windows("device_type", "memory", root)))) != owned:
        faults.append(f"the device tree lists memory {_text(listed)}, but {_text(owned)} is attested")
    if not (used := memory_in_use(root)):
        faults.append("/proc/iomem lists no memory")
    if foreign := [span for span in used if not any(own.covers(span) for own in owned)]:
        faults.append(f"the kernel uses memory {_text(foreign)}, but {_text(owned)} is attested")
    if faults:
        raise LayoutError("; ".join(faults))


def _joined(spans: list[Range]) -> list[Range]:
    joined: list[Range] = []
    for span in sorted(spans):
        if joined and joined[-1].end == span.base:
            joined[-1] = Range(joined[-1].base, span.end - joined[-1].base)
        else:
            joined.append(span)
    return joined


def _text(spans: list[Range]) -> str:
    return ", ".join(map(str, spans)) or "none"
