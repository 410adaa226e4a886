"""Builds the sdist, and the wheel from it, and checks that they hold the project's files and no others."""

import subprocess
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path

CLONE = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((CLONE / "pyproject.toml").read_text())
VERSION = PROJECT["project"]["version"]


def build(into: Path) -> tuple[Path, Path]:
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", into, CLONE], check=True)
    return into / f"slicecheck-{VERSION}.tar.gz", into / f"slicecheck-{VERSION}-py3-none-any.whl"


def tracked(*folders: str) -> set[str]:
    listed = subprocess.check_output(["git", "ls-files", "-z", *folders], cwd=CLONE, text=True)
    return set(listed.split("\0")[:-1])


def differences(package: Path, found: set[str], expected: set[str]) -> list[str]:
    stray = [f"{package.name} holds the stray file {name}" for name in sorted(found - expected)]
    return stray + [f"{package.name} lacks {name}" for name in sorted(expected - found)]


def faults(sdist: Path, wheel: Path) -> list[str]:
    with tarfile.open(sdist) as archive:
        in_sdist = {name.partition("/")[2] for name in archive.getnames()}
    with zipfile.ZipFile(wheel) as archive:
        in_wheel = {name for name in archive.namelist() if ".dist-info/" not in name}
    packages = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    found = differences(sdist, in_sdist, (tracked() - tracked(".ci")) | {"PKG-INFO"})
    found += differences(wheel, in_wheel, {name.partition("/")[2] for name in tracked(*packages)})
    if f"\n## {VERSION}" not in (CLONE / "CHANGELOG.md").read_text():
        found.append(f"CHANGELOG.md has no section for {VERSION}")
    if subprocess.check_output(["git", "status", "--porcelain", "--untracked-files=no"], cwd=CLONE):
        found.append("there are changes that are not committed")
    return found


if __name__ == "__main__":
    built = build(CLONE / "dist")
    subprocess.run([sys.executable, "-m", "twine", "check", "--strict", *built], check=True)
    if problems := faults(*built):
        for package in built:
            package.unlink()
        sys.exit("\n".join(problems))
    print("ready:", *built)
