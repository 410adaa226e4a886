"""Builds and drives the programs in peers/, outside the checkout.

A peer reads a folder's name from each line of its input. It loads that folder's anchors.json and
tokens.hex, and then prints how many tokens it accepted and the CPU seconds that judging them took.
"""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path

SOURCES = Path(__file__).with_name("peers")
BUILDS = user_cache_path("slicecheck-bench")


class Recipe(NamedTuple):
    build: list[list[str]]
    run: list[str]
    reads_slices: bool = True


RECIPES = {
    "cwt": Recipe(
        [[sys.executable, "-m", "venv", "venv"], ["venv/bin/pip", "install", "--quiet", "cwt==3.3.0"]],
        ["venv/bin/python", "cwt_peer.py"],
    ),
    "go-cose": Recipe([["go", "build", "-mod=mod", "-o", "peer", "."]], ["./peer"]),
    "ccatoken": Recipe(
        [["cargo", "build", "--release", "--target-dir", "target"]],
        ["target/release/ccatoken-peer"],
        reads_slices=False,
    ),
}


class Peer:
    def __init__(self, name: str, stack: ExitStack) -> None:
        """Raises OSError or CalledProcessError where the peer cannot be built."""
        self.name, self.recipe, folder = name, RECIPES[name], BUILDS / name
        shutil.copytree(SOURCES / name, folder, dirs_exist_ok=True)
        for command in self.recipe.build:
            subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)
        self._process = stack.enter_context(
            subprocess.Popen(
                self.recipe.run,
                cwd=folder,
                env=os.environ | {"GOMAXPROCS": "1"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        )

    def judge(self, batch: Path) -> tuple[int, float]:
        """Tokens accepted, and CPU seconds."""
        assert self._process.stdin
        assert self._process.stdout
        print(batch, file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline().split()
        if not answer:
            raise SystemExit(f"{self.name} stopped on {batch.name}")
        return int(answer[0]), float(answer[1])


def start_peers(stack: ExitStack) -> tuple[list[Peer], dict[str, str]]:
    """The peers that run, and why each of the others does not."""
    peers, missing = [], {}
    for name in RECIPES:
        print(f"building {name} in {BUILDS / name}", file=sys.stderr)
        try:
            peers.append(Peer(name, stack))
        except OSError as error:
            missing[name] = str(error)
        except subprocess.CalledProcessError as error:
            missing[name] = f"{error}\n{error.stderr[-1000:]}"
    return peers, missing
