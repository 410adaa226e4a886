"""A small grammar of CBOR values. A shape yields a line for each fault, and goes on."""

from collections.abc import Callable, Collection, Generator, Iterator, Mapping
from typing import Any, NamedTuple

from slicecheck_verifier.errors import MalformedError
from slicecheck_verifier.formats import cbor, cose
from slicecheck_verifier.keys import Curve

Shape = Callable[[Any, str], Iterator[str]]


class Claim(NamedTuple):
    name: str
    shape: Shape
    required: bool = True


def reading(read: Callable[[Any, str], object]) -> Shape:
    """The shape of whatever a reader's function accepts."""

    def check(value: object, where: str) -> Iterator[str]:
        try:
            read(value, where)
        except MalformedError as error:
            yield str(error)

    return check


def kind(expected: type) -> Shape:
    return reading(lambda value, where: cbor.typed(value, expected, where))


def uint(limit: int = 1 << 64) -> Shape:
    return reading(lambda value, where: cbor.uint(value, where, limit))


def sized(*sizes: int) -> Shape:
    return reading(lambda value, where: cbor.sized(value, where, sizes))


def refined(shape: Shape, holds: Callable[[Any], object], expected: str) -> Shape:
    """`holds` sees only values that have the shape."""

    def check(value: object, where: str) -> Iterator[str]:
        if faults := list(shape(value, where)):
            yield from faults
        elif not holds(value):
            yield f"{where}: expected {expected}, found {shown(value)}"

    return check


def one_of(choices: Collection[Any]) -> Shape:
    return refined(kind(type(next(iter(choices)))), choices.__contains__, " or ".join(map(repr, choices)))


def array(item: Shape, least: int = 0, most: int = cbor.MAX_ITEMS) -> Shape:
    length = reading(lambda value, where: cbor.array(value, where, least, most))

    def check(value: object, where: str) -> Iterator[str]:
        yield from length(value, where)
        for index, member in enumerate(as_list(value)[: cbor.MAX_ITEMS]):
            yield from item(member, f"{where}[{index}]")

    return check


def row(*items: Shape) -> Shape:
    def check(value: object, where: str) -> Iterator[str]:
        yield from array(anything, len(items), len(items))(value, where)
        for index, (item, member) in enumerate(zip(items, as_list(value), strict=False)):
            yield from item(member, f"{where}[{index}]")

    return check


def record(claims: Mapping[int, Claim], *, closed: bool = True) -> Shape:
    def check(value: object, where: str) -> Iterator[str]:
        if not isinstance(value, dict):
            yield from kind(dict)(value, where)
            return
        for key, claim in claims.items():
            if key in value:
                yield from claim.shape(value[key], f"{where}, {claim.name} ({key})")
            elif claim.required:
                yield f"{where}, {claim.name} ({key}): missing"
        if closed:
            yield from (f"{where}: unknown key {shown(key)}" for key in value if key not in claims)

    return check


def anything(_value: object, _where: str) -> Iterator[str]:
    return iter(())


instance_id = refined(sized(33), lambda value: value[0] == 1, "0x01 as the first byte")


def signed_part(
    data: object, where: str, curves: Collection[Curve], *, closed: bool
) -> Generator[str, None, dict[Any, Any] | None]:
    """Yields the faults of a COSE_Sign1, and returns its claims if they can be reached."""
    if not isinstance(data, bytes):
        return None  # The wrapper's shape reports this.
    try:
        value = cbor.decode(data, where)
    except MalformedError as error:
        yield str(error)
        return None
    if getattr(value, "tag", None) != cbor.TAG_SIGN1:
        yield f"{where}: expected COSE_Sign1 under tag {cbor.TAG_SIGN1}"
    content = getattr(value, "value", value)
    yield from row(kind(bytes), record({}), kind(bytes), kind(bytes))(content, f"{where}, COSE_Sign1")
    if len(as_list(content)) != 4:
        return None
    protected, _, payload, signature = as_list(content)
    header = yield from _embedded_map(protected, f"{where}, header")
    if header is not None:
        sizes = {curve.cose_algorithm: 2 * curve.size for curve in curves}
        algorithm = {cose.HEADER_ALGORITHM: Claim("algorithm", one_of(sizes))}
        yield from record(algorithm, closed=closed)(header, f"{where}, header")
        if cose.HEADER_CRITICAL in header and not closed:
            yield f"{where}, header: critical parameters are not supported"
        named = header.get(cose.HEADER_ALGORITHM)
        if isinstance(signature, bytes) and isinstance(named, int) and named in sizes:
            yield from sized(sizes[named])(signature, f"{where}, signature")
    return (yield from _embedded_map(payload, where))


def _embedded_map(data: object, where: str) -> Generator[str, None, dict[Any, Any] | None]:
    try:
        return cbor.typed(cbor.decode(data, where), dict, where) if isinstance(data, bytes) else None
    except MalformedError as error:
        yield str(error)
        return None


def binding(signed: object, computed: bytes, where: str, subject: str) -> Iterator[str]:
    if isinstance(signed, bytes) and signed != computed:
        yield f"{where}: expected {computed.hex()}, the digest of the {subject}, found {shown(signed)}"


def as_map(value: object) -> dict[Any, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def shown(value: object) -> str:
    text = value.hex() if isinstance(value, bytes) else repr(value)
    return text if len(text) <= 132 else text[:128] + "..."
