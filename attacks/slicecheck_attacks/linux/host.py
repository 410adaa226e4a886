"""The target core-slicing, on a machine with room for Linux, and the request that starts it."""

from collections.abc import Collection
from pathlib import Path

from msgspec import structs

from slicecheck_attacks import target as targets
from slicecheck_attacks.errors import BuildError, MachineError
from slicecheck_attacks.layout import Domain, Hardware
from slicecheck_attacks.platforms.verbs import Creates, Image, SliceRequest
from slicecheck_attacks.rig import Booted, Rig
from slicecheck_attacks.verdict import Refused
from slicecheck_sdk.layout import Range
from slicecheck_verifier import slice_tree

RAM = Range(0x8000_0000, 0x2000_0000)
STAGING = Range(0x8800_0000, 0x800_0000)
POOL = Range(0x9000_0000, 0x1000_0000)
UART = Hardware("uart", "uart", 0x1000_0000, 0x100)
GUEST = Domain(
    "linux",
    (POOL,),
    cores=(2, 3),
    privilege="machine",
    devices=("msip", "mtimecmp", "imsic", "bus", "uart"),
    read_only=("mtime",),
    cache_ways=0x3C,
)
TIMEOUT_SECONDS = 60

OPENSBI = "usr/lib/riscv64-linux-gnu/opensbi/generic/fw_jump.bin"
# The first two are built into fw_jump, which copies the device tree to the second.
KERNEL_OFFSET, TREE_COPY_OFFSET, INITRAMFS_OFFSET = 0x20_0000, 0x220_0000, 0x240_0000
KERNEL_SIZE_FIELD = slice(16, 24)


def boot(staging: Range = STAGING, needs: Collection[str] = ()) -> Booted:
    """A machine on which only the manager runs. Its `machine.uart` is the host's end of the serial line."""
    target = targets.load("core-slicing")
    residents = [
        structs.replace(domain, memory=(*domain.memory, STAGING), devices=())
        if domain.role == "manager"
        else domain
        for domain in target.layout.domains
        if domain.role != "guest"
    ]
    devices = tuple(device for device in target.layout.devices if device.name != "staging")
    layout = structs.replace(target.layout, ram=RAM, pool=POOL, devices=devices, domains=(*residents, GUEST))
    options = {"staging": {"base": staging.base, "size": staging.size}}
    file = structs.replace(
        target.file,
        layout=layout,
        machine=structs.replace(target.file.machine, timeout=TIMEOUT_SECONDS),
        platform=structs.replace(target.file.platform, options=target.file.platform.options | options),
    )
    return Rig.build(structs.replace(target, file=file)).boot(layout.with_domains(residents), needs)


def request_for(booted: Booted, debian: Path, initramfs: bytes, command_line: str) -> SliceRequest:
    kernel = (debian / "vmlinux").read_bytes()
    if KERNEL_OFFSET + int.from_bytes(kernel[KERNEL_SIZE_FIELD], "little") > TREE_COPY_OFFSET:
        raise BuildError("this kernel is too large for OpenSBI's fw_jump")
    images = (
        Image(slice_tree.SBI_IMAGE, 0, (debian / OPENSBI).read_bytes()),
        Image("kernel", KERNEL_OFFSET, kernel),
        Image(slice_tree.INITRAMFS_IMAGE, INITRAMFS_OFFSET, initramfs),
    )
    places = {image.name: Range(POOL.base + image.offset, len(image.data)) for image in images}
    return SliceRequest(
        cores=GUEST.cores,
        memory=((POOL.base, POOL.size),),
        images=images,
        entry_offset=0,
        device_tree=slice_tree.describe(booted.layout.resources(GUEST), command_line, places),
        devices=(UART.name,),
        cache_ways=GUEST.cache_ways,
    )


def start(booted: Booted, request: SliceRequest) -> None:
    manager = booted.platform_as(Creates)
    created = manager.create(request)
    if refused := created if isinstance(created, Refused) else manager.start(created):
        raise MachineError(f"the firmware refused the slice: {refused.reason}")
