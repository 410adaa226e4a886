import json
import random
from pathlib import Path

import pytest

from harness import copy_of, results_of
from slicecheck_attacks import target as targets
from slicecheck_attacks.catalogue import random_layouts
from slicecheck_attacks.rig import Rig

pytestmark = pytest.mark.usefixtures("qemu")


def breach(slicecheck, folder, *arguments):
    done = slicecheck("attack", *arguments, "--format", "json", cwd=folder)
    assert done.returncode == 1, done.stdout + done.stderr
    (result,) = results_of(done).values()
    return result, folder / result["details"]["replay"].removeprefix("slicecheck replay ")


@pytest.mark.parametrize("target", ["core-slicing", "opensbi-domains"])
@pytest.mark.parametrize("count", [1, 5001])
def test_a_campaign_makes_as_many_probes_as_asked(slicecheck, opensbi, target, count):
    done = slicecheck("attack", target, "--random", count, "--seed", 3, "--format", "json")
    assert done.returncode == 0, done.stdout
    assert results_of(done)["random.memory"]["details"]["probes"] == count


def test_the_firmware_accepts_random_layouts():
    rig, rng = Rig.build(targets.load("core-slicing")), random.Random(1)
    layouts = [random_layouts.shuffle(rig.target.layout, rng) for _ in range(200)]
    assert len({layout.domains for layout in layouts}) == 200
    assert all(
        layout.pool.covers(place) for layout in layouts for guest in layout.guests for place in guest.memory
    )
    for layout in layouts[:5]:
        rig.boot(layout).close()


def test_a_breach_is_shrunk_saved_and_reproduced(slicecheck, tmp_path):
    arguments = ("core-slicing", "--mutant", "page-too-large", "--random", 3000, "--seed", 9)
    result, file = breach(slicecheck, tmp_path, *arguments)
    (guest,) = json.loads(file.read_text())["case"]["guests"]
    assert (len(guest["cores"]), "read 1 byte(s)" in result["message"]) == (1, True)
    assert breach(slicecheck, tmp_path, *arguments)[1] == file

    again = slicecheck("replay", file, "--format", "json")
    assert (again.returncode, results_of(again)["random.memory"]["message"]) == (1, result["message"])

    file.write_text(json.dumps(json.loads(file.read_text()) | {"mutant": None}))
    assert slicecheck("replay", file).returncode == 0


def test_a_token_that_understates_a_filter_is_found_out(slicecheck, tmp_path):
    """The harts are confined as the layout says, but the token says that they can reach nothing."""
    source = targets.BUILT_IN / "../firmware/monitors/core-slicing/monitor.c"
    line = "    *state = reported->state;\n"
    number = source.read_text().splitlines(keepends=True).index(line) + 1
    lie = "    for (int i = 0; i < PMP_ENTRIES; i++) state->config[i] &= ~7;\n"
    header = f"--- {source}\n+++ {source}\n@@ -{number},1 +{number},2 @@\n"
    (tmp_path / "lie.patch").write_text(f"{header} {line}+{lie}")
    result, _ = breach(slicecheck, tmp_path, "core-slicing", "--mutant", "lie.patch", "--random", 500)
    assert "whatever its token says" in result["message"]


def test_any_other_breach_replays_from_elsewhere_after_the_folder_moves(slicecheck, tmp_path):
    (project := tmp_path / "before").mkdir()
    target = copy_of("core-slicing", project)
    result, file = breach(
        slicecheck, project, target.name, "--mutant", "cache-unpartitioned", "--only", "cache.prime-probe"
    )
    assert result["details"]["bits_per_symbol"] > 0.5
    assert result["details"]["fidelity"] == "modelled"
    moved = project.rename(tmp_path / "after") / file.relative_to(project)
    assert slicecheck("replay", moved, cwd=Path("/")).returncode == 1


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"version": 2}, "version"),
        ({"attack": "*"}, "no attack matches"),
        ({"case": {"guests": [], "core": 9, "access": [1, 0, 8]}}, "does not fit"),
    ],
)
def test_a_wrong_replay_file(slicecheck, tmp_path, change, said):
    saved = {"version": 1, "target": "core-slicing", "attack": "random.memory", "seed": 0, "breach": ""}
    (tmp_path / "saved.json").write_text(json.dumps(saved | change))
    done = slicecheck("replay", tmp_path / "saved.json")
    assert (done.returncode, said in done.stderr) == (2, True), done.stderr
