"""Mutants: patches of a few lines that weaken the firmware."""

import os
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from unidiff.errors import UnidiffParseError
from unidiff.patch import PatchSet

from slicecheck_attacks.errors import TargetError
from slicecheck_attacks.target import Target
from slicecheck_attacks.typed_files import read_text


@dataclass(frozen=True)
class Mutant:
    name: str
    text: str
    """A unified diff. The first line before it describes it, and a line `Proves: GLOB...` aims it."""

    @property
    def _preamble(self) -> str:
        return re.split(r"^(?:diff|---) ", self.text, maxsplit=1, flags=re.MULTILINE)[0]

    @property
    def description(self) -> str:
        return self._preamble.strip().partition("\n")[0]

    def is_meant_for(self, attack_id: str) -> bool:
        """Spares a campaign the attacks on other mechanisms. It has no part in any verdict."""
        globs = " ".join(re.findall(r"^Proves:(.*)", self._preamble, re.MULTILINE)).split()
        return not globs or any(fnmatchcase(attack_id, glob) for glob in globs)

    def changes(self, source: Path) -> dict[str, bytes]:
        """The files as patched. Context must match exactly, at the stated line or else in just one place."""
        try:
            patch = PatchSet(self.text if self.text.endswith("\n") else self.text + "\n")
        except UnidiffParseError as error:
            raise TargetError(f"the mutant {self.name} is not a unified diff: {error}") from error
        if not any(len(file) for file in patch):
            raise TargetError(f"the mutant {self.name} is not a unified diff, or changes nothing")
        patched: dict[str, bytes] = {}
        for file in patch:
            name = self._find((file.source_file, file.target_file), source)
            lines = (patched[name] if name in patched else (source / name).read_bytes()).splitlines()
            for hunk in reversed(file):
                old, new = (
                    [line.value.rstrip("\n").encode() for line in side]
                    for side in (hunk.source_lines(), hunk.target_lines())
                )
                places = [at for at in range(len(lines)) if lines[at : at + len(old)] == old]
                if hunk.source_start - 1 in places:
                    places = [hunk.source_start - 1]
                if len(places) != 1:
                    raise TargetError(
                        f"the mutant {self.name} does not match {name} at line {hunk.source_start}"
                    )
                lines[places[0] : places[0] + len(old)] = new
            patched[name] = b"\n".join([*lines, b""])
        return patched

    def _find(self, paths: tuple[str, str], source: Path) -> str:
        """Diffs name files from wherever they were made, so leading folders are dropped."""
        for parts in (path.strip().split("/") for path in paths):
            for dropped in range(len(parts)):
                file = Path(os.path.realpath(source.joinpath(*parts[dropped:])))
                if file.is_relative_to(source) and file.is_file():
                    return file.relative_to(source).as_posix()
        path = paths[paths[0] == "/dev/null"]
        raise TargetError(f"the mutant {self.name} patches {path}, which is not in the firmware's source")


def listed_by(target: Target) -> list[Mutant]:
    folders = [target.locate(folder) for folder in target.file.firmware.mutants]
    if missing := [folder for folder in folders if not folder.is_dir()]:
        raise TargetError(f"{target.name}: the folder of mutants {missing[0]} does not exist")
    return [
        Mutant(path.stem, read_text(path)) for folder in folders for path in sorted(folder.glob("*.patch"))
    ]


def find(target: Target, name: str) -> Mutant:
    """`name` is one of the target's own mutants, or the path of a patch."""
    listed = {mutant.name: mutant for mutant in listed_by(target)}
    if name in listed:
        return listed[name]
    if not Path(name).is_file():
        raise TargetError(
            f"{name} is neither a file nor a mutant of {target.name} ({', '.join(listed) or 'none'})"
        )
    return Mutant(Path(name).stem, read_text(Path(name)))
