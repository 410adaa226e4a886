"""Analyses one function, whoever calls it."""

from slicecheck_scan.analysis import jump_tables, masks
from slicecheck_scan.analysis.bypasses import Finder
from slicecheck_scan.analysis.summary import Call, Summary
from slicecheck_scan.findings import Scope
from slicecheck_scan.flow import instruction as kinds
from slicecheck_scan.flow import routines
from slicecheck_scan.flow import values as v
from slicecheck_scan.flow.evaluate import Evaluation, evaluate
from slicecheck_scan.flow.machine import NO_FENCE, Effects
from slicecheck_scan.flow.routines import Decoder
from slicecheck_scan.flow.spots import Expander, Spot
from slicecheck_scan.rules import hardening

LEAST_LOST_BYTES = 256
MOST_NESTED_SWITCHES = 6


class Analyser:
    def __init__(self, decoder: Decoder, scope: Scope) -> None:
        self._decoder, self._lifter, self._scope = decoder, decoder.lifter, scope
        self._expander = Expander(decoder, scope.boundaries)

    def analyse(self, address: int) -> Summary:
        summary, evaluation = Summary(address), self._evaluate(address)
        for spot, effects in zip(evaluation.spots, evaluation.effects, strict=True):
            if spot.frame.depth == 0:
                self._note(spot, effects, summary)
        if not evaluation.settled or summary.instructions >= routines.MOST_INSTRUCTIONS:
            summary.gaps.append(
                ("too-complex", address, "it is too large, or its loops too tangled, to follow in full")
            )
        size = (
            self._decoder.program.functions[address].size if address in self._decoder.program.functions else 0
        )
        if (lost := size - sum(end - start for start, end in summary.extents)) > max(
            size // 2, LEAST_LOST_BYTES
        ):
            summary.gaps.append(
                ("unreached-code", address, f"no path was found to {lost} of its {size} bytes")
            )
        finder = Finder(evaluation, self._lifter, self._scope.window, self._expander.call_length, summary)
        finder.find_bypasses()
        finder.find_exposures()
        return summary

    def _evaluate(self, address: int) -> Evaluation:
        """Each switch that is resolved brings more code to light."""
        tables: dict[int, list[int]] = {}
        for _ in range(MOST_NESTED_SWITCHES):
            spots = self._expander.expand(self._decoder.decode(address, tables))
            evaluation, before = evaluate(spots, self._lifter, self._scope), len(tables)
            for spot in spots:
                if spot.block.ending == kinds.INDIRECT_JUMP and not spot.successors:
                    given = list(self._scope.indirect_targets.get(spot.address, ()))
                    if cases := jump_tables.targets(spot, evaluation, self._decoder) or given:
                        tables[spot.address] = cases
            if len(tables) == before:
                break
        return evaluation

    def _note(self, spot: Spot, effects: Effects, summary: Summary) -> None:
        block = spot.block
        if block.instructions:
            summary.instructions += len(block.instructions)
            summary.extents.append(
                (block.instructions[0][0], spot.address + block.instructions[-1][1].length)
            )
        if effects.fence != NO_FENCE:
            summary.mitigations.append(("fence", block.instructions[effects.fence][0]))
        summary.mitigations += (("mask", at) for at, node in effects.masks if masks.is_nospec_mask(node))
        summary.weak_spots += hardening.weak_spots(spot, self._lifter, self._scope.opt_in)
        origins = zip(effects.arguments, effects.behind_arguments, strict=True)
        arguments = tuple(v.sources(value) & v.CONTROLLED | behind for value, behind in origins)
        is_open_jump = block.ending == kinds.INDIRECT_JUMP and not spot.successors
        if block.ending == routines.UNDECODED:
            summary.gaps.append(
                ("undecoded", block.callee or 0, "control reaches bytes that could not be decoded")
            )
        elif block.ending == kinds.CALL and block.callee is not None:
            summary.calls.append(Call(spot.address, block.callee, arguments))
        elif is_open_jump and not jump_tables.is_through_pointer(effects.operand):
            summary.gaps.append(
                ("indirect-jump", spot.address, "the targets of this computed jump are not known")
            )
        elif is_open_jump or block.ending == kinds.INDIRECT_CALL:
            fixed = (
                (effects.operand,)
                if isinstance(effects.operand, int) and self._decoder.is_code(effects.operand)
                else ()
            )
            callees = self._scope.indirect_targets.get(spot.address) or fixed
            summary.calls += (Call(spot.address, callee, arguments) for callee in callees)
            summary.indirect_calls += [] if callees else [spot.address]
