"""Reads the text files that users hand to the scanner."""

from pathlib import Path

from slicecheck_scan.errors import ScanError


def read_text(path: Path, limit_mib: int) -> str:
    with path.open("rb") as file:
        data = file.read((limit_mib << 20) + 1)
    if len(data) > limit_mib << 20:
        raise ScanError(f"{path} is larger than the limit of {limit_mib} MiB")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ScanError(f"{path} is not UTF-8 text: save it as UTF-8") from error
