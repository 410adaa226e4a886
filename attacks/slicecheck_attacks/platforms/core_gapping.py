"""The core-gapping realm monitor. Its host manages realms with SMCs, and runs them from another core."""

from slicecheck_attacks import ops
from slicecheck_attacks.isa import arm
from slicecheck_attacks.ops import Op
from slicecheck_attacks.platforms.bareslice import SIP_CALLS, ManagedBySmc
from slicecheck_attacks.platforms.base import Parts
from slicecheck_attacks.platforms.run_pages import EXIT, INTERRUPTS, VCPU, RunPages
from slicecheck_attacks.platforms.verbs import SliceRequest
from slicecheck_attacks.verdict import Refused

# firmware/monitors/core-gapping/monitor.h
RECLAIM, DEDICATE = SIP_CALLS + 6, SIP_CALLS + 7


class CoreGapping(ManagedBySmc, RunPages):
    binds_vcpus = True

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self._slices: dict[int, int] = {}

    def create(self, request: SliceRequest) -> int | Refused:
        answer = super().create(request)
        if isinstance(answer, int):
            self._slices |= dict.fromkeys(request.cores, answer)
        return answer

    def slice_on(self, core: int) -> int:
        return self._slices.get(core, 0)

    def vcpu_address(self, core: int) -> int:
        return self.run_page(core).base + VCPU

    def interrupt_address(self, core: int) -> int:
        return self.run_page(core).base + INTERRUPTS

    def exit_address(self, core: int) -> int:
        return self.run_page(core).base + EXIT

    def reclaim_call(self, core: int, address: int) -> Op:
        return ops.call(RECLAIM, core, address)

    def dedicate_call(self) -> Op:
        return ops.call(DEDICATE)

    def send_sgi(self, core: int, sgi: int) -> Op:
        return arm.send_sgi(core, sgi)

    def sgi_done(self, sgi: int) -> Op:
        """The monitor never disables an SGI, so it need not be told."""
        return ops.sleep(0)
