"""The report of the Core Slicing prototype (OSDI 2023), as `slice attest` prints it on the console."""

import re
import struct

from slicecheck_verifier import claims
from slicecheck_verifier.errors import MalformedError
from slicecheck_verifier.formats.evidence import Evidence, Signed
from slicecheck_verifier.keys import P384

REPORT = struct.Struct("<64sQI48s4x")
"""Caller data, memory size, hart count, kernel digest, and padding that is signed but never cleared."""
DUMP_OFFSET = 9
"""The dump starts this far into the report, and so runs as far into the signature."""
CANNOT_ATTEST = (
    "which machine it is, its firmware, security version or debug state",
    "the slice's own firmware, device tree or command line",
    "which cores, memory, devices or cache ways the slice has, or that it is confined to them",
    "that the kernel which was hashed is the one that runs: the hash is taken before the copy",
    "any key that the guest holds: the host supplies the data field",
)

_DUMP_HEADING = "report dump"
_DECORATION = re.compile(r"\x1b\[[0-9;?]*+[A-Za-z]|^\[[0-9 :.T-]++\]|\x00", re.MULTILINE)
"""Colours, time stamps and the padding that serial terminals add."""
_COMMAND = re.compile(rb"attest\x00[0-9]+\x00([^\x00]*)")


def is_in(log: str) -> bool:
    return _DUMP_HEADING in log or "EC sign Ok!" in log


def read(log: str) -> Evidence:
    log = _DECORATION.sub("", log)
    if (count := log.count(_DUMP_HEADING)) != 1:
        raise MalformedError(f"console log: expected one `{_DUMP_HEADING}`, found {count}; keep one report")
    before, _, after = log.partition(_DUMP_HEADING)
    _, heading, signature_text = before.rpartition("signature:")
    signature, _ = _hex_after("signature:", heading + signature_text, 2 * P384.size)
    dump, after = _hex_after(_DUMP_HEADING, _DUMP_HEADING + after, REPORT.size)
    printed_cores, after = _number_after("hart_count", after, 10)
    printed_memory, after = _number_after("mem_size", after, 16)
    printed_kernel, after = _hex_after("digest:", after, P384.size)
    printed_data, _ = _hex_after("data:", after, claims.CHALLENGE_SIZE)

    report = printed_data[:DUMP_OFFSET] + dump[:-DUMP_OFFSET]
    data, memory, cores, kernel = REPORT.unpack(report)
    # People read the printed copies, which are not signed.
    for name, printed, dumped in (
        ("signature", signature[:DUMP_OFFSET], dump[-DUMP_OFFSET:]),
        ("hart_count", printed_cores, cores),
        ("mem_size", printed_memory, memory),
        ("digest", printed_kernel, kernel),
        ("data", printed_data, data),
    ):
        if printed != dumped:
            raise MalformedError(f"console log: the printed {name} differs from the one in the report dump")
    if not any(report):
        raise MalformedError("console log: the report is all zeros, so the firmware never filled it in")

    platform = claims.Platform(claims.PROTOTYPE, b"", "unknown", ())
    attested = claims.PrototypeReport(kernel, cores, memory, data)
    guest = claims.Guest(None, _challenge(data), (), prototype=attested)
    root = Signed("report", P384, report, signature)
    return Evidence(claims.Claims(claims.PROTOTYPE, None, platform, guest), root, (), ())


def _challenge(data: bytes) -> bytes:
    """The word that the operator typed. What follows it is left over from earlier commands."""
    command = _COMMAND.match(data)
    return command[1].ljust(claims.CHALLENGE_SIZE, b"\0") if command else data


def _hex_after(heading: str, log: str, size: int) -> tuple[bytes, str]:
    """A value, which a terminal may have wrapped, and the rest of the log."""
    found = re.search(rf"(?<!\S){heading}((?:\s*+[0-9a-fA-F]){{{2 * size}}})(?!\w)", log)
    if not found:
        raise MalformedError(f"console log: expected `{heading}` and then {2 * size} hex digits")
    return bytes.fromhex("".join(found[1].split())), log[found.end() :]


def _number_after(name: str, log: str, base: int) -> tuple[int, str]:
    digit = "[0-9]" if base == 10 else "[0-9a-fA-F]"
    found = re.search(rf"{name}\s*+=\s*+({digit}{{1,20}})(?!\w)", log)
    if not found:
        raise MalformedError(f"console log: expected `{name} =` and a number after the report dump")
    return int(found[1], base), log[found.end() :]
