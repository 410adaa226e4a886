"""OpenSBI with domains, unmodified. The agent runs in supervisor mode in each domain."""

from collections.abc import Callable

from slicecheck_attacks import agent_image, default_opensbi, ops
from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.layout import Domain
from slicecheck_attacks.machines.base import BootPlan
from slicecheck_attacks.ops import Op, Outcome
from slicecheck_attacks.platforms import opensbi_bindings, opensbi_tree
from slicecheck_attacks.platforms.base import Platform
from slicecheck_attacks.verdict import ErrorCode

# Extension ids of the RISC-V SBI specification 2.0.
IPI, HSM, RFENCE, SRST, PMU, DBCN = 0x735049, 0x48534D, 0x52464E43, 0x53525354, 0x504D55, 0x4442434E
LEGACY_SHUTDOWN = 8
HART_START, HART_STOP, HART_STATUS = range(3)
STOPPED = 1
SHUTDOWN, COLD_REBOOT, WARM_REBOOT = range(3)
CONSOLE_WRITE, CONSOLE_READ = range(2)
COUNT_COUNTERS, CONFIGURE_COUNTER, READ_FIRMWARE_COUNTER = 0, 2, 5
CLEAR_AND_START = 0b110
# The firmware event of receiving each of FENCE.I, SFENCE.VMA and SFENCE.VMA with an ASID, by function.
FENCE_RECEIVED = {0: 0xF0009, 1: 0xF000B, 2: 0xF000D}
NOT_SUPPORTED, INVALID_PARAMETER, DENIED, INVALID_ADDRESS = (-code & ops.ALL_ONES for code in range(2, 6))
NO_CONSOLE = (
    "the tree has no console, without which OpenSBI 1.6 does not boot: enable the UART, or name"
    f" OpenSBI 1.5.1 in the target file or, for a built-in target, in {default_opensbi.VARIABLE}"
)


class OpenSbi(Platform):
    def boot_plan(self) -> BootPlan:
        plan = super().boot_plan()
        self._tree = opensbi_tree.to_boot(self.parts, plan.arguments)
        plan.arguments += ["-dtb", str(self._tree)]
        return plan

    def bring_up(self) -> None:
        for domain in self.parts.layout.inhabited:
            # OpenSBI starts one hart in each domain, and which one can differ from boot to boot.
            first = self._await_first(domain)
            for core in set(domain.cores) - {first}:
                self._start_sibling(first, core, agent_image.entry(domain))
            self.agents.await_all(domain)

    def _await_first(self, domain: Domain) -> int:
        try:
            return self.agents.await_first(domain)
        except MachineError as error:
            uarts = opensbi_bindings.compatible(opensbi_bindings.read_tree(self._tree).root, "ns16550a")
            if not any(map(opensbi_bindings.is_enabled, uarts)):
                error.args = (f"{error} ({NO_CONSOLE})",)
            raise

    def _start_sibling(self, first: int, core: int, address: int) -> None:
        def started() -> bool:
            (error,) = self.agents.must(first, self.start_core(core, address))
            # Until the boot hart is through, OpenSBI knows no calls.
            if error not in (0, NOT_SUPPORTED):
                raise MachineError(f"OpenSBI would not start hart {core} from hart {first}")
            return not error

        self.machine.wait(started, f"OpenSBI to start hart {core}")

    def start_core(self, core: int, address: int) -> Op:
        return ops.call(HSM, core, address, 0, subfunction=HART_START)

    def send_ipi(self, core: int) -> Op:
        return ops.call(IPI, 1, core)

    def stop_core(self, core: int) -> Op:
        return ops.call(HSM, core, subfunction=HART_STOP)

    def core_status(self, core: int) -> Op:
        return ops.call(HSM, core, subfunction=HART_STATUS)

    def is_stopped(self, status: Outcome) -> bool:
        return status == Outcome(False, 0, STOPPED)

    def refusal(self) -> ErrorCode:
        return ErrorCode((INVALID_PARAMETER, DENIED, INVALID_ADDRESS))

    def absence(self) -> ErrorCode:
        return ErrorCode((NOT_SUPPORTED,))

    def shutdown_calls(self) -> dict[str, Op]:
        return {"SRST shutdown": ops.call(SRST, SHUTDOWN), "legacy shutdown": ops.call(LEGACY_SHUTDOWN)}

    def reboot_calls(self) -> dict[str, Op]:
        return {
            "SRST cold reboot": ops.call(SRST, COLD_REBOOT),
            "SRST warm reboot": ops.call(SRST, WARM_REBOOT),
        }

    def buffer_calls(self, address: int, size: int) -> dict[str, Op]:
        return {
            "read": ops.call(DBCN, size, address, subfunction=CONSOLE_WRITE),
            "write": ops.call(DBCN, size, address, subfunction=CONSOLE_READ),
        }

    def remote_fences(self, core: int) -> list[Op]:
        return [ops.call(RFENCE, 1, core, subfunction=function) for function in FENCE_RECEIVED]

    def count_fences(self, core: int) -> Callable[[], int]:
        def pmu(function: int, *arguments: int) -> int:
            (outcome,) = self.agents.run(core, [ops.call(PMU, *arguments, subfunction=function)])
            if outcome.trapped or outcome.value:
                raise MachineError(f"OpenSBI would not count the fences of hart {core}: {outcome}")
            return outcome.extra

        any_counter = (1 << pmu(COUNT_COUNTERS)) - 1 & ops.ALL_ONES
        counters = [
            pmu(CONFIGURE_COUNTER, 0, any_counter, CLEAR_AND_START, event)
            for event in FENCE_RECEIVED.values()
        ]
        return lambda: sum(pmu(READ_FIRMWARE_COUNTER, counter) for counter in counters)
