"""Claims as plain data, for people and for JSON."""

from collections.abc import Iterator
from typing import Any

import msgspec

from slicecheck_verifier.claims import Claims
from slicecheck_verifier.formats.prototype import CANNOT_ATTEST
from slicecheck_verifier.isolation.gpt import gpi_name
from slicecheck_verifier.isolation.tree import command_line

# Addresses are text in hex, since many JSON readers round integers above 2**53.
_IN_HEX = {"base", "size", "entry", "addresses", "mseccfg", "gpccr", "scr", "cache_ways"}
_LINE_WIDTH = 100


def plain_claims(claims: Claims) -> dict[str, object]:
    document = msgspec.to_builtins(claims, builtin_types=[bytes], enc_hook=lambda key: key.point)
    if (owned := claims.guest.slice) and owned.device_tree:
        tree = document["guest"]["slice"]["device_tree"]
        del tree["blob"]
        tree["command_line"] = command_line(owned)
    if claims.guest.prototype:
        return _plain_prototype(document)
    return {key: _plain(key, value) for key, value in document.items()}


def _plain_prototype(document: dict[str, Any]) -> dict[str, object]:
    """Only what the report holds, without the blanks that stand for the claims it lacks."""
    guest = document["guest"]
    return {
        "format": document["format"],
        "guest": _plain("guest", {"challenge": guest["challenge"], **guest["prototype"]}),
        "cannot_attest": list(CANNOT_ATTEST),
    }


def _plain(key: str, value: object) -> object:
    match value:
        case bytes():
            return value.hex()
        case int() if key in _IN_HEX:
            return hex(value)
        case dict():
            return {name: _plain(name, item) for name, item in value.items() if item is not None}
        case [dict(span), int(gpi)] if key == "runs":
            return _plain(key, span | {"gpi": gpi_name(gpi)})
        case [*items]:
            return [_plain(key, item) for item in items]
    return value


def outline(document: dict[str, object], indent: str = "") -> Iterator[str]:
    """Plain claims as indented lines."""
    for key, value in document.items():
        line = f"{indent}{key}: {_inline(value)}"
        if isinstance(value, dict) and len(line) > _LINE_WIDTH:
            yield f"{indent}{key}:"
            yield from outline(value, indent + "  ")
        elif isinstance(value, list) and len(line) > _LINE_WIDTH:
            yield f"{indent}{key}:"
            for item in value:
                yield from _list_item(item, indent + "  ")
        else:
            yield line


def _list_item(item: object, indent: str) -> Iterator[str]:
    if isinstance(item, dict) and "runs" in item:
        yield from _list_item({key: value for key, value in item.items() if key != "runs"}, indent)
        yield from outline({"runs": item["runs"]}, indent + "  ")
    else:
        yield f"{indent}- {_inline(item).removeprefix('{').removesuffix('}')}"


def _inline(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_inline, value)) + "]"
    return str(value).lower() if isinstance(value, bool) else str(value)
