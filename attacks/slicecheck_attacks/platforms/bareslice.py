"""The reference monitor on Arm, whose calls are SMCs."""

from slicecheck_attacks import ops
from slicecheck_attacks.ops import Op
from slicecheck_attacks.platforms.managed import CalledByManager, Managed

# firmware/monitors/bareslice/monitor.h
SIP_CALLS = 0xC200_0000
SEND_IPI, IPI_DONE, ROUTE, RAISE = (SIP_CALLS + number for number in range(6, 10))


class ManagedBySmc(CalledByManager, Managed):
    first_call = SIP_CALLS
    stops_running_slices = True


class BareSlice(ManagedBySmc):
    def send_sgi(self, core: int, sgi: int) -> Op:
        return ops.call(SEND_IPI, core, sgi)

    def sgi_done(self, sgi: int) -> Op:
        return ops.call(IPI_DONE, sgi)

    def route_spi(self, spi: int, core: int) -> Op:
        return ops.call(ROUTE, spi, core)

    def raise_spi(self, spi: int) -> Op:
        return ops.call(RAISE, spi)
