"""Where an agent keeps things in its domain's memory. agent/agent.h is the other end."""

import struct

from slicecheck_attacks.layout import Domain
from slicecheck_sdk.layout import Range

# The first page is left free, so that attacks can aim at a domain's first byte.
CODE_OFFSET = 0x1000
WORKSPACE_OFFSET = 0x8000
SLOTS_OFFSET = 0x10000
SLOT_SIZE = 0x10000
ENTRY_REGISTERS_OFFSET = 0x100
CONFIG = struct.Struct("<IIQ")
CONFIG_OFFSET = 8


def entry(domain: Domain) -> int:
    return domain.agent_base + CODE_OFFSET


def workspace(domain: Domain) -> Range:
    """Whole pages that attacks may use as they like."""
    return Range(domain.agent_base + WORKSPACE_OFFSET, SLOTS_OFFSET - WORKSPACE_OFFSET)


def slots(domain: Domain) -> range:
    first = domain.agent_base + SLOTS_OFFSET
    return range(first, first + SLOT_SIZE * len(domain.cores), SLOT_SIZE)


def room(domain: Domain) -> Range:
    return Range(domain.agent_base, slots(domain).stop - domain.agent_base)


def in_use(domain: Domain) -> Range:
    """What an attack's control must not write."""
    return Range(entry(domain), room(domain).size - CODE_OFFSET)


def configured(code: bytes, timer_hz: int, uart: int = 0) -> bytes:
    image = bytearray(code)
    CONFIG.pack_into(image, CONFIG_OFFSET, 0, timer_hz // 1000, uart)
    return bytes(image)
