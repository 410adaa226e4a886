"""A domain's tenant, who has a policy and a nonce and judges tokens with the real verifier."""

import secrets

from msgspec import structs

from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.layout import Domain
from slicecheck_attacks.platforms.verbs import Attests, Creates, SliceRequest, command_line
from slicecheck_attacks.rig import Booted
from slicecheck_attacks.verdict import Control, Refused
from slicecheck_verifier.appraise import Appraisal, appraise
from slicecheck_verifier.claims import CHALLENGE_SIZE, Claims
from slicecheck_verifier.measure import GuestImage, policy_for_build
from slicecheck_verifier.policy.model import DEFAULT_ADDRESS_BITS, DeviceWindow, Policy


class Tenant:
    def __init__(self, booted: Booted, domain: Domain) -> None:
        self._booted, self.domain = booted, domain
        request = booted.platform_as(Creates).request_for(domain)
        self.policy = policy_for(booted, domain, request, command_line(domain))
        self.renew_nonce()

    def renew_nonce(self) -> None:
        self.nonce = secrets.token_bytes(CHALLENGE_SIZE)

    def token(self, source: Domain | None = None) -> bytes:
        """The token that a guest, by default the tenant's own, gets for the tenant's nonce."""
        source = source or self.domain
        token = self._booted.platform_as(Attests).attest(source, self.nonce)
        if isinstance(token, Refused):
            raise MachineError(f"slice {source.name} got no token: {token.reason}")
        return token

    def appraise(self, token: bytes) -> Appraisal:
        return appraise(token, self.policy, nonce=self.nonce)

    def answer(self, token: bytes) -> Refused | None:
        appraisal = self.appraise(token)
        return None if appraisal.passed else Refused("; ".join(map(str, appraisal.reasons)))

    def control(self, token: bytes | None = None) -> Control:
        """Whether an honest token passes."""
        refused = self.answer(token or self.token())
        return Control(refused is None, detail=f"an honest token was rejected: {refused and refused.reason}")

    def claims(self) -> Claims:
        appraisal = self.appraise(self.token())
        if appraisal.claims is None:
            raise MachineError(f"the token of {self.domain.name} is not authentic: {appraisal.reasons[0]}")
        return appraisal.claims


def policy_for(booted: Booted, domain: Domain, request: SliceRequest, arguments: str) -> Policy:
    """From the build's files and the layout, never from a token. It approves whatever firmware was built."""
    layout, platform = booted.layout, booted.platform_as(Attests)

    def window(name: str) -> DeviceWindow:
        device, read_only = layout.hardware[name], name in domain.read_only
        per_core = device.per != "machine"
        return DeviceWindow(name, device.base, device.size, per_core, read_only, device.shared or read_only)

    policy = policy_for_build(
        name=domain.name,
        device_key=platform.device_key(),
        firmware=platform.measured_firmware(),
        images=[GuestImage(image.name, image.data, image.offset) for image in request.images],
        entry_offset=request.entry_offset,
        command_line=arguments,
        address_bits=layout.address_bits or DEFAULT_ADDRESS_BITS,
        bound_vcpus=booted.platform.binds_vcpus,
        pool=[layout.pool or layout.ram],
        devices=[window(name) for name in domain.devices + domain.read_only],
    )
    if not booted.platform.parts.target.agents_uart:
        return policy
    # Firmware shares its UART only in debug mode.
    return structs.replace(policy, platform=structs.replace(policy.platform, lifecycles=("secured", "debug")))
