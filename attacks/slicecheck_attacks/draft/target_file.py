"""Puts a draft together, and writes it as TOML."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from slicecheck_attacks import catalogue, platforms
from slicecheck_attacks.draft import board
from slicecheck_attacks.draft.grants import Grants
from slicecheck_attacks.errors import TargetError
from slicecheck_attacks.platforms import opensbi_bindings
from slicecheck_attacks.rig import Rig
from slicecheck_attacks.target import FirmwareSpec, MachineSpec, PlatformSpec, Target, TargetFile
from slicecheck_attacks.typed_files import blaming
from slicecheck_sdk.literals import toml_literal

HEADING = "The layout says what each domain is meant to have, and attacks are judged by it. Review it."
ADDRESS_KEYS = ("base", "size", "agent")
VIRT_RAM_BASE = 0x8000_0000


class Draft(NamedTuple):
    text: str
    notes: list[str]


def from_tree(tree: Path, firmware: Path, machine: str | None, cpu: str, folder: Path | None) -> Draft:
    """With `folder`, where the file will be kept, the paths of what lies in there are relative."""

    def located(path: Path) -> str:
        inside = folder and path.resolve().is_relative_to(folder.resolve())
        return os.path.relpath(path.resolve(), folder.resolve()) if folder and inside else str(path.resolve())

    firmware_size = firmware.stat().st_size
    if not firmware_size:
        raise TargetError(f"{firmware} is empty")
    with firmware.open("rb") as image:
        if image.read(4) == b"\x7fELF":
            raise TargetError(f"{firmware} is an ELF file: give OpenSBI's flat image, fw_dynamic.bin")
    with blaming(tree):
        root = opensbi_bindings.read_tree(tree).root
        instances, found = opensbi_bindings.instances(root), board.read(root)
        if not machine and found.ram.base == VIRT_RAM_BASE:
            machine = board.virt_machine(root)
        if not machine:
            raise ValueError("it does not describe QEMU's virt board; name the board with --machine")
        grants = Grants(found, instances, firmware_size)
        file = TargetFile(
            version=1,
            isa="riscv64",
            layout=grants.layout,
            description=f"OpenSBI with the domains of {tree.name}",
            machine=MachineSpec(
                arguments=("-machine", machine, "-cpu", cpu, "-bios", "{opensbi}"), timer_hz=found.timer_hz
            ),
            platform=PlatformSpec(driver="opensbi"),
            firmware=FirmwareSpec(files={"opensbi": located(firmware), "domains": located(tree)}),
        )
        table = msgspec.to_builtins(file)
        table["not_applicable"] = dict(_excuses(Target(tree.name, tree, file)))
        msgspec.convert(table, TargetFile)  # only this checks the limits on each value
    comments = (f"# {_toml(line)[1:-1]}" for line in [HEADING, *(f"Note: {note}." for note in grants.notes)])
    return Draft("\n".join([*comments, *_lines(table), ""]), grants.notes)


def _excuses(target: Target) -> Iterator[tuple[str, str]]:
    """An excuse never keeps an attack from running, so these only explain what cannot."""
    capabilities = Rig(target, platforms.driver_of(target), {}, {}).capabilities
    for attack in catalogue.select():
        missing = [need for need in attack.needs if need not in capabilities]
        if missing and attack.isa in (None, target.isa.name):
            yield attack.id, f"this tree and OpenSBI offer no {', '.join(missing)}"
    yield "pmp.firmware-keys", "OpenSBI keeps no keys"
    if not target.layout.of_kind("imsic-m", "imsic-s"):
        yield "ipi.foreign-msi", "this tree has no IMSIC"
    guests = target.layout.guests
    several = sum(len(guest.cores) > 1 for guest in guests)
    if several < 2:
        yield "lifecycle.firmware-stop-core", "it takes two domains of several harts"
    if several < 1:
        yield "pmp.firmware-start-address", "no domain has a second hart to start"
    power = {device.name for device in target.layout.of_kind("power")}
    if all(guest.may_reset or power.intersection(guest.devices) for guest in guests):
        for name in ("lifecycle.firmware-reset", "lifecycle.firmware-shutdown"):
            yield name, "every domain is allowed to reset the machine"


def _lines(table: dict[str, Any], path: str = "") -> Iterator[str]:
    sections = {key: value for key, value in table.items() if not path and isinstance(value, dict)}
    for key, value in table.items():
        if key not in sections and key != "domains":
            yield f"{_toml(key) if '.' in key else key} = {_toml(value, key)}"
    for key, value in sections.items():
        yield from ("", f"[{key}]", *_lines(value, key))
    for domain in table.get("domains", ()):
        yield from ("", f"[[{path}.domains]]", *_lines(domain, "domains"))


def _toml(value: object, key: str = "") -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{name} = {_toml(item, name)}' for name, item in value.items())} }}"
    if isinstance(value, list | tuple):
        items = list(map(_toml, value))
        if len(items) > 1 and isinstance(value[0], dict):
            return "".join(["[\n", *(f"    {item},\n" for item in items), "]"])
        return f"[{', '.join(items)}]"
    if key in ADDRESS_KEYS:
        return f"{value:#_x}"
    return toml_literal(value)
