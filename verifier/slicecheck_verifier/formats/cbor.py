"""Strict CBOR: whatever two decoders could read differently is refused."""

import io
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import cbor2

from slicecheck_verifier.errors import MalformedError

MAX_DEPTH = 8
MAX_ITEMS = 1024
TAG_SIGN1, TAG_COLLECTION, TAG_CMW_COLLECTION = 18, 399, 907

T = TypeVar("T")
_KINDS = {
    bool: "a boolean",
    bytes: "a byte string",
    dict: "a map",
    int: "an integer",
    list: "an array",
    str: "text",
}


class Tags(dict[int, Callable[[Any, bool], Any]]):
    """Answers for every tag, so that none of cbor2's own decoders runs. By default, each is left as it is."""

    def __init__(self, only: Collection[int] | None = None) -> None:
        self._only = only
        super().__init__({tag: self.__missing__(tag) for tag in only or ()})

    def __missing__(self, tag: int) -> Callable[[Any, bool], Any]:
        def keep(value: object, _immutable: bool) -> cbor2.CBORTag:
            if self._only is not None and tag not in self._only:
                raise MalformedError(f"tag {tag} does not belong in evidence")
            return cbor2.CBORTag(tag, value)

        return keep


_IN_EVIDENCE = Tags({TAG_SIGN1, TAG_COLLECTION, TAG_CMW_COLLECTION})


def _plain_keys(mapping: Any, _immutable: bool) -> Any:
    # In Python, true equals 1 and 10.0 equals 10.
    for key in mapping:
        if type(key) is not int and type(key) is not str:
            raise MalformedError("a map has a key that is neither an integer nor text")
    return mapping


def decode(
    data: bytes, where: str, *, tags: Tags = _IN_EVIDENCE, depth: int = MAX_DEPTH, indefinite: bool = False
) -> object:
    stream = io.BytesIO(data)
    try:
        value = cbor2.CBORDecoder(
            stream,
            object_hook=_plain_keys,
            semantic_decoders=tags,
            max_depth=depth,
            allow_indefinite=indefinite,
            allow_duplicate_keys=False,
        ).decode()
    except (cbor2.CBORDecodeError, MalformedError) as error:
        cause = error.__cause__ if isinstance(error.__cause__, MalformedError) else error
        raise MalformedError(f"{where}: bad CBOR: {cause}") from error
    if extra := len(data) - stream.tell():
        raise MalformedError(f"{where}: {extra} trailing bytes")
    return value


def decode_tagged(data: bytes, where: str) -> tuple[int, object]:
    value = decode(data, where)
    if not isinstance(value, cbor2.CBORTag):
        raise MalformedError(f"{where}: expected a tagged value")
    return value.tag, value.value


def typed(value: object, kind: type[T], where: str) -> T:
    if type(value) is not kind:
        found = _KINDS.get(type(value), "another type")
        raise MalformedError(f"{where}: expected {_KINDS[kind]}, found {found}")
    return value


def uint(value: object, where: str, limit: int = 1 << 64) -> int:
    if type(value) is int and 0 <= value < limit:
        return value
    raise MalformedError(f"{where}: expected 0 to {limit - 1}, found {typed(value, int, where)}")


def sized(value: object, where: str, sizes: Collection[int]) -> bytes:
    if type(value) is bytes and len(value) in sizes:
        return value
    found = len(typed(value, bytes, where))
    raise MalformedError(f"{where}: expected {' or '.join(map(str, sizes))} bytes, found {found}")


def array(value: object, where: str, least: int = 0, most: int = MAX_ITEMS) -> list[object]:
    if type(value) is list and least <= len(value) <= most:
        return value
    expected = least if least == most else f"{least} to {most}"
    raise MalformedError(f"{where}: expected {expected} items, found {len(typed(value, list, where))}")


class Fields:
    """A map, read by type. Every complaint names the field's place.

    Spelling out a place costs more than checking a value, so each method first tries without.
    """

    __slots__ = ("_map", "where")

    def __init__(self, value: object, where: str) -> None:
        self._map: dict[object, object] = value if type(value) is dict else typed(value, dict, where)
        self.where = where

    def __contains__(self, key: int) -> bool:
        return key in self._map

    def only(self, *keys: int) -> "Fields":
        if unknown := self._map.keys() - keys:
            raise MalformedError(f"{self.where}: unknown key {min(map(repr, unknown))}")
        return self

    def at(self, key: int) -> tuple[object, str]:
        """A field and its place."""
        if key not in self._map:
            raise MalformedError(f"{self.where}: key {key} is missing")
        return self._map[key], f"{self.where}[{key}]"

    def get(self, key: int, kind: type[T]) -> T:
        value = self._map.get(key)
        if type(value) is kind:
            return value
        value, where = self.at(key)
        return typed(value, kind, where)

    def optional(self, key: int, kind: type[T]) -> T | None:
        value = self._map.get(key)
        if type(value) is kind:
            return value
        return self.get(key, kind) if key in self._map else None

    def uint(self, key: int, limit: int = 1 << 64) -> int:
        value = self._map.get(key)
        return value if type(value) is int and 0 <= value < limit else uint(*self.at(key), limit)

    def sized(self, key: int, *sizes: int) -> bytes:
        value = self._map.get(key)
        return value if type(value) is bytes and len(value) in sizes else sized(*self.at(key), sizes)

    def each(
        self, key: int, read: Callable[[object, str], T], least: int = 0, most: int = MAX_ITEMS
    ) -> tuple[T, ...]:
        try:
            return tuple([read(item, "") for item in array(self._map.get(key), "", least, most)])
        except MalformedError:
            value, where = self.at(key)
        items = array(value, where, least, most)
        return tuple([read(item, f"{where}[{index}]") for index, item in enumerate(items)])
