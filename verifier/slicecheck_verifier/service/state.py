"""The state folder: the master key and, unless another database is named, SQLite's files."""

import fcntl
import os
from pathlib import Path

from sqlalchemy import URL

from slicecheck_verifier.errors import VerifierError
from slicecheck_verifier.service.database import Database, parse_url
from slicecheck_verifier.service.vault import MASTER_KEY_SIZE, Vault, holds_keys

MASTER_KEY, SQLITE_FILE = "master.key", "service.db"
MASTER_KEY_HEADING = b"slicecheck-master-key-1:"
PRIVATE_FOLDER, PRIVATE_FILE, OTHERS = 0o700, 0o600, 0o077


def open_state(folder: Path, database_url: str | None = None, *, create: bool = True) -> Vault:
    """Makes whatever is missing, unless `create` is false. `Vault.database` holds the rest of the state."""
    key_file = folder / MASTER_KEY
    url = (
        parse_url(database_url) if database_url else URL.create("sqlite", database=str(folder / SQLITE_FILE))
    )
    if not create and not key_file.exists():
        raise VerifierError(f"{folder} is not a service's state folder: it has no {MASTER_KEY}")
    # Otherwise a forgotten --database would quietly give one folder two identities and two sets of secrets.
    own = folder / SQLITE_FILE
    if own.exists() and (url.drivername != "sqlite" or Path(url.database or "").resolve() != own.resolve()):
        raise VerifierError(f"{folder} keeps its state in {own}: leave out --database, or use another folder")
    folder.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        if url.drivername == "sqlite" and not (file := Path(url.database or "")).exists():
            if key_file.exists():
                raise VerifierError(f"{file} is missing: if {folder} uses another database, give --database")
            file.touch(PRIVATE_FILE)
        database = Database(url)
        try:
            return _open_vault(database, key_file)
        finally:
            database.close()
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _open_vault(database: Database, key_file: Path) -> Vault:
    in_use = holds_keys(database)
    if key_file.exists():
        if not in_use:  # A new identity would lock out every guest that pins the old one.
            raise VerifierError(
                f"the database is empty, and {key_file} belongs to one that is not: "
                "check --database, restore the database, or use a new folder"
            )
        database.migrate()
        return Vault(database, _read_master_key(key_file))
    # The key gets its name last, so a first start that was cut short can be run again.
    unfinished = key_file.with_suffix(".new")
    if not in_use:
        _write_master_key(unfinished)
    elif not unfinished.exists():
        raise VerifierError(
            f"the database is in use: copy its first node's {MASTER_KEY} to {key_file.parent}"
        )
    database.migrate()
    vault = Vault(database, _read_master_key(unfinished))
    unfinished.rename(key_file)
    return vault


def _write_master_key(path: Path) -> None:
    path.unlink(missing_ok=True)
    path.touch(PRIVATE_FILE, exist_ok=False)
    with path.open("wb") as file:
        file.write(MASTER_KEY_HEADING + os.urandom(MASTER_KEY_SIZE).hex().encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())


def require_private(path: Path, others: int = OTHERS) -> None:
    if path.stat().st_mode & others:
        raise VerifierError(f"{path} is open to other users: run chmod 600 on it")


def _read_master_key(path: Path) -> bytes:
    require_private(path)
    try:
        key = bytes.fromhex(path.read_bytes().split(MASTER_KEY_HEADING)[1].decode())
    except (IndexError, ValueError):
        key = b""
    if len(key) != MASTER_KEY_SIZE:
        raise VerifierError(f"{path} is not a master key of this version of slicecheck")
    return key
