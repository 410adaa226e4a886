"""The policy that a domain's tenant would write: from the build and the layout, never from a token."""

from slicecheck_attacks.layout import Domain, Layout
from slicecheck_attacks.platforms.verbs import Attests, SliceRequest
from slicecheck_verifier.measure import GuestImage, policy_for_build
from slicecheck_verifier.policy.model import DeviceWindow, Policy


def command_line(domain: Domain) -> str:
    return f"tenant={domain.name}"


def policy_for(platform: Attests, layout: Layout, domain: Domain, request: SliceRequest) -> Policy:
    def window(name: str) -> DeviceWindow:
        device, read_only = layout.hardware[name], name in domain.read_only
        per_core = device.per != "machine"
        return DeviceWindow(name, device.base, device.size, per_core, read_only, device.shared or read_only)

    return policy_for_build(
        name=domain.name,
        device_key=platform.device_key(),
        firmware=platform.measured_firmware(),
        images=[GuestImage(image.name, image.data, image.offset) for image in request.images],
        entry_offset=request.entry_offset,
        command_line=command_line(domain),
        pool=[layout.pool or layout.ram],
        devices=[window(name) for name in domain.devices + domain.read_only],
    )
