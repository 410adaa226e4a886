"""The software attester as a source for the SDK, for users' own tests.

Its tokens carry the mark of `testing.py`, so only a policy that sets `allow_software_attester` passes them.
"""

import hashlib

from slicecheck_sdk.layout import Resources
from slicecheck_sdk.sources import bus
from slicecheck_verifier.formats import slice_token
from slicecheck_verifier.testing import SliceAttester, slice_resources


class SoftwareSource:
    """Change `attester.guest` or `attester.platform` to play a guest that is wrong in some way."""

    media_type = bus.MEDIA_TYPE

    def __init__(self, resources: Resources | None = None, *, command_line: str = "quiet") -> None:
        self._resources = resources or slice_resources()
        self.attester = SliceAttester(self._resources, command_line=command_line)

    def evidence(self, challenge: bytes) -> bytes:
        self.attester.guest[slice_token.CHALLENGE] = challenge
        return self.attester.token()

    def extend(self, register: int, digest: bytes) -> None:
        registers = self.attester.guest[slice_token.REGISTERS]
        registers[register] = hashlib.sha256(registers[register] + digest).digest()

    def layout(self) -> Resources:
        return self._resources
