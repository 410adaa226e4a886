"""Scans a program: each function once, and then what its entries reach."""

from collections.abc import Callable

from slicecheck_scan.analysis import workers
from slicecheck_scan.analysis.function import Analyser
from slicecheck_scan.findings import Scan, Scope
from slicecheck_scan.flow import instruction as kinds
from slicecheck_scan.flow.lifter import Lifter
from slicecheck_scan.flow.routines import Decoder
from slicecheck_scan.program import Program
from slicecheck_scan.results import Results

_last_lifter: Lifter | None = None


def _lifter_for(program: Program) -> Lifter:
    """A report disassembles many addresses of one program, and SLEIGH is slow to start."""
    global _last_lifter
    if _last_lifter is None or _last_lifter.program is not program:
        _last_lifter = Lifter(program)
    return _last_lifter


def disassemble(program: Program, address: int) -> str:
    return _lifter_for(program).disassemble(address)


def scan(program: Program, scope: Scope, progress: Callable[[int, int], None] | None = None) -> Scan:
    decoder = Decoder(_lifter_for(program))
    decoder.starts.update(entry.address for entry in scope.entries or ())
    if not program.has_symbols:
        _discover(decoder)

    def is_followed(address: int) -> bool:
        return address not in program.stubs and address not in scope.boundaries

    starts = (
        filter(is_followed, decoder.starts)
        if scope.entries is None
        else {entry.address for entry in scope.entries}
    )
    summaries = workers.analyse_from(
        Analyser(decoder, scope), starts, is_followed, progress or (lambda *_: None)
    )
    return Results(decoder, scope, summaries).build()


def _discover(decoder: Decoder) -> None:
    """Without symbols, a function is known by being called."""
    pending = sorted(decoder.starts)
    while pending:
        blocks = (block for address in pending for block in decoder.decode(address).blocks.values())
        called = {
            block.callee for block in blocks if block.ending == kinds.CALL and block.callee and not block.stub
        }
        pending = sorted(filter(decoder.is_code, called - decoder.starts))
        decoder.starts.update(pending)
