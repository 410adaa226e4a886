"""Helpers for tests that run the harness."""

import json
from pathlib import Path

from slicecheck_attacks import target as targets


def results_of(done):
    """A JSON report's results, by id."""
    assert done.stdout, done.stderr
    return {result["id"]: result for result in json.loads(done.stdout)["results"]}


def with_status(results, status):
    return {name for name, result in results.items() if result["status"] == status}


def copy_of(name, folder, *replacements):
    """A built-in target as a user's own file, with each pair of texts swapped."""
    text = targets.load(name).path.read_text().replace('"../', f'"{targets.BUILT_IN}/../')
    text = text.replace('source = "opensbi"', f'source = "{targets.BUILT_IN}/opensbi"')
    for old, new in zip(replacements[::2], replacements[1::2], strict=True):
        assert old in text, old
        text = text.replace(old, new, 1)
    path = folder / "target.toml"
    path.write_text(text)
    return path


def processes_with(marker):
    """The ids of live processes whose command line holds the marker."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if marker.encode() in path.read_bytes():
                found.append(int(path.parent.name))
        except OSError:
            continue
    return found
