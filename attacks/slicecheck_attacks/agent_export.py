"""The agent as a user needs it for their own boot image."""

from typing import NamedTuple

from msgspec.structs import replace

from slicecheck_attacks import agent_image
from slicecheck_attacks.layout import Domain
from slicecheck_attacks.platforms.base import Parts
from slicecheck_attacks.rig import Rig
from slicecheck_attacks.target import FirmwareSpec, PlatformSpec, Target
from slicecheck_sdk.layout import Range


class Export(NamedTuple):
    domain: Domain
    image: bytes
    address: int
    """Where the image is loaded, and entered."""
    memory: Range
    """What the agent uses as it runs. Apart from the image, it must start as zeros."""


def export(target: Target) -> list[Export]:
    """Leaves the firmware alone: it may not exist yet, or its build may be what is asking."""
    bare = replace(target, file=replace(target.file, firmware=FirmwareSpec(), platform=PlatformSpec()))
    parts = Parts(bare, bare.layout, {}, Rig.build(bare).agent_images)
    return [
        Export(domain, parts.agent_for(domain), agent_image.entry(domain), agent_image.in_use(domain))
        for domain in target.layout.inhabited
    ]
