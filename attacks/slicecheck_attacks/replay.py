"""Replay files: what it takes to bring a breach about again."""

import glob
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Literal

import msgspec

from slicecheck_attacks import catalogue, user_attacks
from slicecheck_attacks import target as targets
from slicecheck_attacks.attack import Attack
from slicecheck_attacks.build import cache
from slicecheck_attacks.build.mutants import Mutant
from slicecheck_attacks.layout import Table
from slicecheck_attacks.rig import Case, Rig, Settings
from slicecheck_attacks.runner import AttackResult
from slicecheck_attacks.serial_target import over_serial
from slicecheck_attacks.typed_files import blaming, read_tables
from slicecheck_sdk.typed_files import parse_json
from slicecheck_sdk.whole_files import write_whole


class Replay(Table, frozen=True):
    version: Literal[1]
    target: str
    """A built-in name, or a path from the replay file's folder."""
    attack: str
    seed: int
    breach: str
    """What happened when it was saved."""
    mutant: Mutant | None = None
    case: Case | None = None
    serial: bool = False
    attack_files: tuple[str, ...] = ()


def save(
    folder: Path, rig: Rig, mutant: Mutant | None, attack_files: Iterable[Path], result: AttackResult
) -> Path:
    """The name depends on the content, so that no earlier breach is overwritten."""

    def from_here(path: Path) -> str:
        return os.path.relpath(path.resolve(), folder.resolve())

    target = rig.target
    replay = Replay(
        1,
        target.name if target.name in targets.built_in_names() else from_here(target.path),
        result.attack.id,
        rig.settings.seed,
        result.tally.breaches[0][1],
        mutant,
        msgspec.convert(result.details.get("case"), Case | None),
        bool(target.agents_uart),
        tuple(map(from_here, attack_files)),
    )
    content = msgspec.json.format(msgspec.json.encode(replay)) + b"\n"
    name = re.sub(r"[^\w.-]", "_", f"{target.path.stem}.{replay.attack}.{cache.digest([content])[:8]}.json")
    folder.mkdir(parents=True, exist_ok=True)
    write_whole(folder / name, content)
    return folder / name


def read(path: Path) -> Replay:
    with blaming(f"{path} is not a replay file"):
        return read_tables(path, Replay, parse_json)


def load(path: Path) -> tuple[Replay, Rig, Attack]:
    """Builds the firmware as it is now, with the saved mutant if there is one."""
    replay = read(path)
    folder = path.resolve().parent
    target = targets.load(
        replay.target if replay.target in targets.built_in_names() else str(folder / replay.target)
    )
    own = user_attacks.load(target, (folder / file for file in replay.attack_files))
    attack, *_ = catalogue.select([glob.escape(replay.attack)], own)
    if replay.serial and not target.agents_uart:
        target = over_serial(target)
    return (
        replay,
        replace(Rig.build(target, replay.mutant), settings=Settings(replay.seed, case=replay.case)),
        attack,
    )
