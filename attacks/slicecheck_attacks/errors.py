"""Why the harness could not run. A breach is a result, never one of these."""


class HarnessError(Exception):
    """The message names the cause and, where there is one, the remedy."""


class TargetError(HarnessError):
    """A target file, patch or selection that the user supplied is wrong."""


class BuildError(HarnessError):
    """Firmware or the agent could not be built."""


class MachineError(HarnessError):
    """The emulator is missing or too old, or it or an agent hung, crashed or made no sense."""


class PoweredOff(MachineError):
    """The emulator ended in good order, as it does when the machine is switched off or reset."""
