"""OpenSBI with domains, unmodified. The agent runs in supervisor mode in each domain."""

from slicecheck_attacks import agent_image, ops
from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.machines.qemu import BootPlan
from slicecheck_attacks.ops import Op
from slicecheck_attacks.platforms import opensbi_tree
from slicecheck_attacks.platforms.base import Platform

# Extension ids of the RISC-V SBI specification 2.0.
IPI, HSM = 0x735049, 0x48534D
HART_START = 0
NOT_SUPPORTED = -2 & ops.ALL_ONES


class OpenSbi(Platform):
    def boot_plan(self) -> BootPlan:
        plan = super().boot_plan()
        tree = opensbi_tree.with_domains(self.parts.target, plan.arguments, self.parts.file("domains"))
        plan.arguments += ["-dtb", str(tree)]
        return plan

    def bring_up(self) -> None:
        for domain in self.parts.layout.inhabited:
            # OpenSBI starts one hart in each domain, and which one can differ from boot to boot.
            first = self.agents.await_first(domain)
            for core in set(domain.cores) - {first}:
                self._start_sibling(first, core, agent_image.entry(domain))
            self.agents.await_all(domain)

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
