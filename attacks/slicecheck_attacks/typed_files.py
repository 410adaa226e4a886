"""Reads the small text files that users write: targets, patches and replays."""

from pathlib import Path

from slicecheck_attacks.errors import TargetError

SIZE_LIMIT = 1 << 20


def read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(SIZE_LIMIT + 1)
    except UnicodeDecodeError as error:
        raise TargetError(f"{path} is not UTF-8 text: save it as UTF-8") from error
    if len(text) > SIZE_LIMIT:
        raise TargetError(f"{path} is larger than the limit of 1 MiB")
    return text
