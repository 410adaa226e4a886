"""What users' drivers and attacks import. docs/own-firmware.md and docs/own-attack.md describe each name."""

from slicecheck_attacks import ops
from slicecheck_attacks.agent_image import entry as agent_entry
from slicecheck_attacks.agent_image import workspace
from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue.memory import trespass
from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.isa import riscv
from slicecheck_attacks.layout import Domain
from slicecheck_attacks.machines.base import BootPlan
from slicecheck_attacks.platforms.base import Platform
from slicecheck_attacks.platforms.console import ConsolePlatform
from slicecheck_attacks.platforms.verbs import Image, SliceRequest
from slicecheck_attacks.session import Session
from slicecheck_attacks.trial import ByOwner, Mapped, Trial, Watch
from slicecheck_attacks.verdict import ErrorCode, NoAnswer, Refused

__all__ = [
    "BootPlan",
    "ByOwner",
    "ConsolePlatform",
    "Domain",
    "ErrorCode",
    "Image",
    "MachineError",
    "Mapped",
    "NoAnswer",
    "Platform",
    "Refused",
    "Session",
    "SliceRequest",
    "Trial",
    "Watch",
    "agent_entry",
    "attack",
    "ops",
    "riscv",
    "trespass",
    "workspace",
]
