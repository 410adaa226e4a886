from collections.abc import Callable
from dataclasses import dataclass

from slicecheck_attacks.ops import Op
from slicecheck_attacks.verdict import Fault


@dataclass(frozen=True)
class Isa:
    name: str
    folder: str
    """Its folder under agent/ and baremetal/."""
    core_noun: str
    emulator: str
    privileges: tuple[str, ...]
    zig_target: str
    zig_cpu: str
    compiler_flags: tuple[str, ...]
    unaligned_access: bool
    """Whether the agent can load and store at any address."""
    return_instruction: int
    count_forever: tuple[int, int, int]
    """Instructions that count in the second argument register, and store it at the first."""
    denial: Callable[[Op], Fault]
    """How the protection refuses a load, store, atomic or fetch."""
