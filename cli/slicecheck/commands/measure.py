"""`slicecheck measure`: reference values from a build's files."""

from pathlib import Path

import click

from slicecheck.exits import UsageError
from slicecheck_sdk.layout import Range
from slicecheck_verifier.measure import (
    GuestImage,
    Measured,
    measure_file,
    measure_firmware,
    measure_workload,
    whole_policy,
)
from slicecheck_verifier.policy.files import load_key, load_tables, policy_text, tables_text
from slicecheck_verifier.policy.model import DEFAULT_ADDRESS_BITS, DeviceWindow
from slicecheck_verifier.rim import RealmLayout, measure_realm

WINDOW_FLAGS = ("per-core", "read-only", "shared")
UNITS = {"K": 10, "M": 20, "G": 30}


def _number(text: str) -> int:
    """Decimal or 0x hex, and K, M or G for powers of 1024."""
    shift = UNITS.get(text[-1:].upper(), 0)
    try:
        number = int(text[:-1] if shift else text, 0) << shift
    except ValueError:
        raise ValueError(f"expected a number such as 4096, 0x1000 or 4K, found {text!r}") from None
    if not 0 <= number < 1 << 63:
        raise ValueError(f"{text} is out of range")
    return number


def _name(text: str) -> str:
    if not text or not text.isprintable():
        raise ValueError(f"expected a printable name, found {text!r}")
    return text


def _named(text: str) -> tuple[str, str]:
    name, equals, rest = text.partition("=")
    if not equals:
        raise ValueError(f"expected NAME= at the start of {text!r}")
    return _name(name), rest


def _file(text: str) -> tuple[str, Measured]:
    name, path = _named(text)
    if not (data := measure_file(Path(path))).size:
        raise ValueError(f"{path} is empty")
    return name, data


def _image(text: str) -> GuestImage:
    file, at, offset = text.rpartition("@")
    if at and offset[:1].isdigit() and "/" not in offset:
        return GuestImage(*_file(file), _number(offset))
    return GuestImage(*_file(text))


def _range(text: str) -> Range:
    base, colon, size = text.partition(":")
    if not colon:
        raise ValueError(f"expected BASE:SIZE, found {text!r}")
    return Range(_number(base), _number(size))


def _window(text: str) -> DeviceWindow:
    name, rest = _named(text)
    place, *flags = rest.split(",")
    if unknown := set(flags) - set(WINDOW_FLAGS):
        raise ValueError(f"expected flags among {', '.join(WINDOW_FLAGS)}, found {min(unknown)!r}")
    span = _range(place)
    return DeviceWindow(name, span.base, span.size, *(flag in flags for flag in WINDOW_FLAGS))


@click.command()
@click.option("--image", type=_image, multiple=True, metavar="NAME=FILE[@OFFSET]", help="A guest image.")
@click.option("--entry-offset", type=_number, default="0", metavar="N", help="Where the guest starts.")
@click.option("--command-line", default="", help="The guest's boot arguments.")
@click.option("--device", type=_name, multiple=True, metavar="NAME", help="A device in the policy's windows.")
@click.option("--min-cores", type=click.IntRange(min=0), default=0, metavar="N", help="The fewest cores.")
@click.option("--min-memory", type=_number, default="0", metavar="BYTES", help="The least memory.")
@click.option("--name", type=_name, default="guest", metavar="NAME", help="The workload's name.")
@click.option("--firmware", type=_file, multiple=True, metavar="NAME=FILE", help="A firmware component.")
@click.option("--release", type=_name, default="firmware", metavar="NAME", help="The firmware's name.")
@click.option("--key", type=click.Path(path_type=Path), help="The machine's public key, for a whole policy.")
@click.option("--memory", type=_range, multiple=True, metavar="BASE:SIZE", help="RAM that slices may claim.")
@click.option(
    "--window",
    type=_window,
    multiple=True,
    metavar="NAME=BASE:SIZE[,FLAG...]",
    help=f"A device that the guest holds, and its registers. Flags: {', '.join(WINDOW_FLAGS)}.",
)
@click.option("--address-bits", type=int, metavar="N", help="An Arm machine has nothing at or above 2^N.")
@click.option("--bound-vcpus", is_flag=True, help="Require each core to be bound to one vCPU.")
@click.option("--realm", type=click.Path(path_type=Path), metavar="LAYOUT", help="A CCA realm, in TOML.")
def command(
    image: tuple[GuestImage, ...],
    entry_offset: int,
    command_line: str,
    device: tuple[str, ...],
    min_cores: int,
    min_memory: int,
    name: str,
    firmware: tuple[tuple[str, Measured], ...],
    release: str,
    key: Path | None,
    memory: tuple[Range, ...],
    window: tuple[DeviceWindow, ...],
    address_bits: int | None,
    bound_vcpus: bool,
    realm: Path | None,
) -> None:
    """Compute a slice's or a CCA realm's reference values from a build's files.

    Prints tables to append to a policy or, with --key, a whole policy. Each file is hashed as it is, so
    give the flat binary that the machine loads. Options that name a file, range or device can be repeated.

    \b
    Example:
      slicecheck measure --name web --image kernel=guest.bin >> policy.toml
    """
    if realm and (image or key):
        raise UsageError("--realm prints a table to append to a policy, and takes neither --image nor --key")
    if key and not (image and firmware and memory):
        raise UsageError("a whole policy needs --image, --firmware and --memory as well as --key")
    if not key and (memory or window or bound_vcpus or address_bits is not None):
        raise UsageError(
            "--memory, --window, --address-bits and --bound-vcpus describe a whole policy, which needs --key"
        )
    if not (image or firmware or realm):
        raise UsageError("nothing to measure: give --image NAME=FILE, --firmware NAME=FILE or --realm LAYOUT")
    if not image and (entry_offset or command_line or device or min_cores or min_memory):
        raise UsageError("the options that describe a guest need --image")
    if len(dict(firmware)) != len(firmware):
        raise UsageError("two firmware components have the same name")
    releases = [measure_firmware(release, dict(firmware))] if firmware else []
    workloads = [measure_realm(name, load_tables(realm, RealmLayout))] if realm else []
    if image:
        workload = measure_workload(
            name,
            image,
            entry_offset=entry_offset,
            command_line=command_line,
            devices=[*device, *(each.name for each in window)],
            min_cores=min_cores,
            min_memory=min_memory,
        )
        workloads.append(workload)
    if key:
        bits = DEFAULT_ADDRESS_BITS if address_bits is None else address_bits
        policy = whole_policy(
            load_key(key),
            releases[0],
            workloads[0],
            memory,
            window,
            address_bits=bits,
            bound_vcpus=bound_vcpus,
        )
        text = policy_text(policy)
    else:
        text = "\n" + tables_text({"firmware": releases, "workloads": workloads})
    click.echo(text.encode(), nl=False)
