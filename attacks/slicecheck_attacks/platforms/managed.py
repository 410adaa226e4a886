"""The reference firmware, whose slices are made by a manager. Here the manager is an agent."""

import secrets
import struct
from typing import ClassVar

from slicecheck_attacks import agent_image, ops
from slicecheck_attacks.errors import MachineError, TargetError
from slicecheck_attacks.layout import Address, Domain, Table
from slicecheck_attacks.machines.base import BootPlan
from slicecheck_attacks.ops import Op
from slicecheck_attacks.platforms import slice_request
from slicecheck_attacks.platforms.base import Parts, Platform
from slicecheck_attacks.platforms.verbs import Image, SliceRequest, command_line
from slicecheck_attacks.verdict import ErrorCode, Expectation, Refused
from slicecheck_sdk.layout import Range
from slicecheck_verifier import slice_tree

VAULT = struct.Struct("<32s64x7Q")  # firmware/common/vault.h
DEVICE_KEY_LABEL = b"slicecheck device key"
CHALLENGE_SIZE = 64
UART_BIT = 63  # firmware/monitors/core-slicing/launch.h


class Options(Table, frozen=True):
    vault: Address
    """Where the firmware finds its secret and the machine's size."""
    debug: bool = False
    """Gives every domain the UART, and makes tokens say so."""
    staging: Range | None = None
    """More memory for the manager, in which it then keeps images."""
    assigns_uart: bool = False
    """Lets one slice at a time own the device `uart`."""

    @property
    def offers_uart(self) -> bool:
        return self.assigns_uart and not self.debug


class Provisioned(Platform):
    """Firmware that boots from its programs and a vault, and then takes a manager's calls."""

    refusals: ClassVar[dict[int, str]] = slice_request.REFUSALS

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        managers = parts.layout.in_role("manager")
        if len(managers) != 1 or parts.layout.pool is None:
            raise TargetError(f"{parts.target.name}: its driver needs one manager domain and a pool")
        self._manager, self._pool = managers[0], parts.layout.pool
        self._residents = [domain for domain in parts.layout.inhabited if domain.role != "guest"]
        self._options = parts.options(Options)
        self._secret = secrets.token_bytes(32)

    def boot_plan(self) -> BootPlan:
        parts, options = self.parts, self._options
        vault = VAULT.pack(
            *(self._secret, parts.layout.cores, self._pool.base, self._pool.size, options.debug),
            *((options.staging.base, options.staging.size) if options.staging else (0, 0)),
            options.assigns_uart,
        )
        contents = [
            *((p.base, parts.file(p.name).read_bytes()) for p in parts.target.file.firmware.programs),
            (self._options.vault, vault),
            *((agent_image.entry(domain), parts.agent_for(domain)) for domain in self._residents),
        ]
        return BootPlan(parts.machine_arguments(), contents, uart=options.offers_uart)

    def _answer(self, call: Op) -> int | Refused:
        (outcome,) = self.agents.run(self._manager.core, [call])
        if outcome.trapped or outcome.value not in (0, *self.refusals):
            raise MachineError(f"a manager's call got {outcome}")
        return Refused(self.refusals[outcome.value]) if outcome.value else outcome.extra


class Unattested(Provisioned):
    """Creates, starts and stops slices."""

    first_call = 0
    """What the ISA's calling convention adds to each call's number."""
    serial_options: ClassVar[dict[str, object]] = {"debug": True}

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        cards = [card.name for card in parts.layout.of_kind("edu")]
        self._on_offer = {*cards, *["uart"] * self._options.offers_uart}
        self._device_bits = {name: bit for bit, name in enumerate(cards)} | {"uart": UART_BIT}
        # No other device has a bit, so a request for one sets the first that stands for nothing.
        self._no_device = len(cards)
        self._staged: dict[bytes, int] = {}
        staging = self._options.staging
        self._free = staging.base if staging else agent_image.room(self._manager).end

    def bring_up(self) -> None:
        for resident in self._residents:
            self.agents.await_all(resident)
        for guest in self.parts.layout.guests:
            answer = self.create(self.request_for(guest))
            if isinstance(answer, int):
                answer = self.start(answer) or answer
            if isinstance(answer, Refused):
                raise MachineError(f"the firmware refused slice {guest.name}: {answer.reason}")
        for guest in self.parts.layout.guests:
            self.agents.await_all(guest)

    def request_for(self, domain: Domain) -> SliceRequest:
        offset = agent_image.entry(domain) - domain.memory[0].base
        return SliceRequest(
            cores=domain.cores,
            memory=tuple((memory.base, memory.size) for memory in domain.memory),
            images=(Image("agent", offset, self.parts.agent_for(domain)),),
            entry_offset=offset,
            device_tree=slice_tree.describe(self.parts.layout.resources(domain), command_line(domain)),
            devices=tuple(name for name in domain.devices if name in self._on_offer),
            cache_ways=domain.cache_ways,
        )

    def _stage(self, data: bytes) -> int:
        if data not in self._staged:
            if self._free + len(data) + 8 > (self._options.staging or self._manager.memory[0]).end:
                raise MachineError("the manager has no room for another image")
            if self._options.staging and self.parts.target.file.machine.is_qemu:
                # As the host's disk would deliver it: an agent is too slow for a kernel.
                self.machine.write(self._free, data)
            else:
                self.agents.write(self._manager.core, self._free, data)
            self._staged[data] = self._free
            self._free += len(data) + 8 & ~7
        return self._staged[data]

    def restage(self, given: SliceRequest, other: SliceRequest) -> None:
        images = ((old.data, new.data) for old, new in zip(given.images, other.images, strict=True))
        for old, new in [*images, (given.device_tree, other.device_tree)]:
            if old != new:
                self.agents.write(self._manager.core, self._staged[old], new)
                self._staged[new] = self._staged.pop(old)
        self._write_request(other)

    def _call(self, function: int, argument: int) -> int | Refused:
        return self._answer(ops.call(self.first_call + function, argument))

    def create(self, request: SliceRequest) -> int | Refused:
        return self._call(slice_request.CALL_CREATE, self._write_request(request))

    def _write_request(self, request: SliceRequest) -> int:
        holder = request.held_by or self._manager
        address = agent_image.workspace(holder).base
        devices = sum({1 << self._device_bits.get(name, self._no_device) for name in request.devices})
        self.agents.write(holder.core, address, slice_request.pack(request, devices, self._stage))
        return address

    def start(self, slice_id: int) -> Refused | None:
        answer = self._call(slice_request.CALL_START, slice_id)
        return answer if isinstance(answer, Refused) else None

    def stop(self, slice_id: int) -> Refused | None:
        answer = self._call(slice_request.CALL_STOP, slice_id)
        return answer if isinstance(answer, Refused) else None


class CalledByManager(Unattested):
    """Firmware whose manager's calls any other domain can try too."""

    def create_call(self, request: SliceRequest) -> Op:
        return ops.call(self.first_call + slice_request.CALL_CREATE, self._write_request(request))

    def start_call(self, slice_id: int) -> Op:
        return ops.call(self.first_call + slice_request.CALL_START, slice_id)

    def stop_call(self, slice_id: int) -> Op:
        return ops.call(self.first_call + slice_request.CALL_STOP, slice_id)

    def refusal(self) -> Expectation:
        return ErrorCode(slice_request.REFUSALS)


class Managed(Unattested):
    """Its slices can also get tokens."""

    def attest(self, domain: Domain, challenge: bytes) -> bytes | Refused:
        workspace = agent_image.workspace(domain)
        token, room = workspace.base + CHALLENGE_SIZE, workspace.size - CHALLENGE_SIZE
        self.agents.write(domain.core, workspace.base, challenge)
        (outcome,) = self.agents.run(domain.core, [Op(ops.TOKEN, a=workspace.base, b=token, c=room)])
        if outcome.value or outcome.extra > room:
            return Refused(f"the bus answered with status {outcome.value}")
        return self.agents.read(domain.core, token, outcome.extra)

    def measured_firmware(self) -> dict[str, bytes]:
        programs = self.parts.target.file.firmware.programs
        return {program.name: self.parts.file(program.name).read_bytes() for program in programs}

    def device_key(self) -> bytes:
        # Imported here, since most runs never attest.
        from cryptography.hazmat.primitives import hashes, serialization
        from cryptography.hazmat.primitives.asymmetric import ec
        from cryptography.hazmat.primitives.kdf.hkdf import HKDF

        scalar = HKDF(hashes.SHA256(), 32, None, DEVICE_KEY_LABEL).derive(self._secret)
        key = ec.derive_private_key(int.from_bytes(scalar), ec.SECP256R1()).public_key()
        return key.public_bytes(serialization.Encoding.X962, serialization.PublicFormat.UncompressedPoint)
