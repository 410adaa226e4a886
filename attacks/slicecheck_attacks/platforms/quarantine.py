"""The reference hypervisor on x86-64, whose calls are VMMCALLs."""

from slicecheck_attacks import ops
from slicecheck_attacks.ops import Op
from slicecheck_attacks.platforms.managed import CalledByManager

# firmware/monitors/quarantine/host.h
PRINT, PRINTED, ROUTE_CONSOLE = 7, 8, 9


class Quarantine(CalledByManager):
    stops_running_slices = True

    def print_call(self) -> Op:
        return ops.call(PRINT, ord("."))

    def printed_call(self) -> Op:
        return ops.call(PRINTED)

    def route_console_call(self, core: int) -> Op:
        return ops.call(ROUTE_CONSOLE, core)
