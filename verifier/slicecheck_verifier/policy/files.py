"""Policies as TOML."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec

from slicecheck_sdk.literals import from_hex, toml_literal
from slicecheck_sdk.typed_files import parse_toml, read_bytes, read_text
from slicecheck_verifier.errors import VerifierError
from slicecheck_verifier.keys import PublicKey, read_key
from slicecheck_verifier.policy.model import SECTIONS, Hex, Policy, PolicyFile

LIMIT_MIB = 16
MAX_FILE_SIZE = LIMIT_MIB << 20
_IN_HEX = {"base", "size", "offset", "entry_offset", "min_memory"}

T = TypeVar("T")


def load_policy(path: Path) -> Policy:
    """Raises VerifierError, naming the file and the place in it."""
    return _load(path, parse_policy)


def files_of(path: Path) -> list[Path]:
    """A policy's file, then the keys and CoRIMs that it names, whether or not they exist."""
    try:
        return [path, *_load(path, lambda text, folder: list(_named_files(parse_toml(text), folder)))]
    except (VerifierError, OSError):
        return [path]


def _named_files(value: object, folder: Path) -> Iterator[Path]:
    if isinstance(value, dict):
        if isinstance(name := value.get("file"), str):
            yield folder / name
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _named_files(item, folder)


def load_tables(path: Path, kind: type[T]) -> T:
    """Another TOML file that spells hex, keys and paths as a policy does."""
    return _load(path, partial(_parse, kind))


def _load(path: Path, parse: Callable[[str, Path], T]) -> T:
    try:
        return parse(read_text(path, LIMIT_MIB), path.parent)
    except (ValueError, VerifierError) as error:
        raise VerifierError(f"{path}: {error}") from error


def load_key(path: Path) -> PublicKey:
    try:
        return read_key(read_limited(path))
    except VerifierError as error:
        raise VerifierError(f"{path}: {error}") from error


def parse_policy(text: str, folder: Path) -> Policy:
    """Paths in the policy are relative to `folder`."""
    file = _parse(PolicyFile, text, folder)
    entries = {section: list(getattr(file, section)) for section in SECTIONS}
    for index, source in enumerate(file.corims):
        # Imported here so that a policy without a CoRIM does not pay for it.
        from slicecheck_verifier.corim.source import provided_by

        try:
            for section, entry in provided_by(source, read_limited(source.file), file.revoked):
                entries[section].append(entry)
        except (VerifierError, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise VerifierError(f"{source.file}: {cause} at `corims[{index}]`") from error
    anchors, firmware, workloads = map(tuple, entries.values())
    try:
        return Policy(file.version, anchors, file.revoked, file.platform, firmware, workloads)
    except ValueError as error:
        raise VerifierError(str(error)) from error


def _parse(kind: type[T], text: str, folder: Path) -> T:
    try:
        return msgspec.convert(parse_toml(text), kind, dec_hook=partial(_decode, folder))
    except (ValueError, msgspec.ValidationError) as error:
        message = str(error).replace("Object contains unknown field", "unknown key")
        message = message.replace("Object missing required field", "missing key")
        raise VerifierError(message.replace(" - at `$.", " at `")) from error


def read_limited(path: Path) -> bytes:
    try:
        return read_bytes(path, LIMIT_MIB)
    except ValueError as error:
        raise VerifierError(str(error)) from error


def _decode(folder: Path, kind: type, value: object) -> object:
    """msgspec adds the location to a ValueError."""
    if issubclass(kind, Path):
        if not isinstance(value, str) or not value or "\0" in value:
            raise ValueError("expected a path in quotes")
        return folder / value
    if issubclass(kind, Hex):
        if not isinstance(value, str):
            raise ValueError("expected hex digits in quotes")
        try:
            data = kind(from_hex(value))
        except ValueError:
            raise ValueError("expected pairs of hex digits") from None
        if kind.sizes and len(data) not in kind.sizes:
            raise ValueError(f"expected {' or '.join(map(str, kind.sizes))} bytes, found {len(data)}")
        return data
    try:
        match value:
            case str():
                return read_key(value.encode())
            case {"file": str(name), **others} if not others:
                return load_key(folder / name)
    except VerifierError as error:
        raise ValueError(str(error)) from error
    except OSError as error:
        raise ValueError(f"{error.filename}: {error.strerror}") from error
    raise ValueError('expected a key in quotes or { file = "PATH" }')


def policy_text(policy: Policy) -> str:
    """The TOML that `parse_policy` reads back as this policy. Keys are written inline."""
    return tables_text({field: getattr(policy, field) for field in policy.__struct_fields__})


def tables_text(tables: Mapping[str, object]) -> str:
    """Some of a policy's top-level keys as TOML."""
    document = msgspec.to_builtins(tables, enc_hook=_encode, builtin_types=[bytes])
    return "\n".join(_sections(document)).lstrip() + "\n"


def _encode(value: PublicKey | Hex) -> PublicKey | bytes | str:
    return value.pem() if isinstance(value, PublicKey) else value.hex()


def _sections(document: dict[str, object]) -> Iterator[str]:
    for name, content in document.items():
        if isinstance(content, dict):
            yield from _table(f"[{name}]", content)
        elif isinstance(content, list | tuple):
            for table in content:
                yield from _table(f"[[{name}]]", table)
        else:
            yield f"{name} = {_value(name, content)}"


def _table(header: str, table: dict[str, object]) -> Iterator[str]:
    if table:
        yield f"\n{header}"
    for key, value in table.items():
        if isinstance(value, dict):
            yield from (f"{key}.{inner} = {_value(inner, item)}" for inner, item in value.items())
        else:
            yield f"{key} = {_value(key, value)}"


def _value(key: str, value: object) -> str:
    match value:
        case bool():
            return str(value).lower()
        case int():
            return hex(value) if key in _IN_HEX else str(value)
        case bytes():
            return f'"{value.hex()}"'
        case dict():
            return "{ " + ", ".join(f"{name} = {_value(name, item)}" for name, item in value.items()) + " }"
        case [dict(), *_]:
            return "[\n" + "".join(f"  {_value(key, item)},\n" for item in value) + "]"
        case [*items]:
            return "[" + ", ".join(_value(key, item) for item in items) + "]"
        case str() if key in ("key", "keys"):
            return f'"""\n{value}"""'
    return toml_literal(value)
