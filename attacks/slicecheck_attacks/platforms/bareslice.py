"""The reference monitor on Arm, whose calls are SMCs."""

from slicecheck_attacks import ops
from slicecheck_attacks.ops import Op
from slicecheck_attacks.platforms import slice_request
from slicecheck_attacks.platforms.managed import Managed
from slicecheck_attacks.platforms.verbs import SliceRequest
from slicecheck_attacks.verdict import ErrorCode, Expectation

# firmware/monitors/bareslice/monitor.h
SIP_CALLS = 0xC200_0000
SEND_IPI, IPI_DONE, ROUTE, RAISE = (SIP_CALLS + number for number in range(6, 10))


class ManagedBySmc(Managed):
    first_call = SIP_CALLS
    stops_running_slices = True

    def create_call(self, request: SliceRequest) -> Op:
        return ops.call(SIP_CALLS + slice_request.CALL_CREATE, self._write_request(request))

    def start_call(self, slice_id: int) -> Op:
        return ops.call(SIP_CALLS + slice_request.CALL_START, slice_id)

    def stop_call(self, slice_id: int) -> Op:
        return ops.call(SIP_CALLS + slice_request.CALL_STOP, slice_id)

    def refusal(self) -> Expectation:
        return ErrorCode(slice_request.REFUSALS)


class BareSlice(ManagedBySmc):
    def send_sgi(self, core: int, sgi: int) -> Op:
        return ops.call(SEND_IPI, core, sgi)

    def sgi_done(self, sgi: int) -> Op:
        return ops.call(IPI_DONE, sgi)

    def route_spi(self, spi: int, core: int) -> Op:
        return ops.call(ROUTE, spi, core)

    def raise_spi(self, spi: int) -> Op:
        return ops.call(RAISE, spi)
