"""The device tree is the host's word to the guest. It may say what the token attests, and nothing else."""

from collections.abc import Iterator
from functools import lru_cache

from slicecheck_verifier import devicetree
from slicecheck_verifier.claims import Slice
from slicecheck_verifier.reason import Reason, mismatch
from slicecheck_verifier.slice_tree import UnbootableError, tree_of

RULE = "device-tree"

# Several rules read the tree of the token in hand, and none changes it.
_parse = lru_cache(maxsize=1)(devicetree.parse)


@lru_cache(maxsize=1)
def _is_packed(blob: bytes) -> bool:
    """No policy pins the tree's digest, so any byte that a reader skips would be the host's to choose."""
    return devicetree.flatten(_parse(blob)) == blob


def command_line(owned: Slice) -> str | None:
    """None without a readable tree that has one; `check_tree` rejects a tree that has none."""
    if owned.device_tree is None:
        return None
    try:
        return _parse(owned.device_tree.blob).root.children["chosen"].properties["bootargs"][:-1].decode()
    except (devicetree.DeviceTreeError, KeyError, UnicodeDecodeError):
        return None


def check_tree(owned: Slice) -> Iterator[Reason]:
    if owned.device_tree is None:
        return
    blob, place = owned.device_tree.blob, owned.device_tree.place
    if place.size != len(blob):
        yield mismatch(RULE, f"{place.size} bytes", len(blob))
    try:
        actual = _parse(blob)
    except devicetree.DeviceTreeError as error:
        yield Reason(RULE, str(error))
        return
    if not _is_packed(blob):
        yield mismatch(RULE, "a packed version 17 tree", "spare bytes, or another layout")
    places = {image.name: image.place for image in owned.images}
    try:
        expected = tree_of(owned.resources, command_line(owned) or "", places)
    except UnbootableError as error:
        yield Reason(RULE, str(error))
        return
    if actual.reservations:
        yield mismatch(RULE, "no reserved memory", f"a reservation at {actual.reservations[0][0]:#x}")
    if actual.boot_cpu not in owned.resources.cores:
        yield mismatch(RULE, "one of the slice's cores", actual.boot_cpu, "boot CPU")
    if actual.root != expected.root:
        yield from _differences(expected.root, actual.root, "")


def _differences(expected: devicetree.Node, actual: devicetree.Node, path: str) -> Iterator[Reason]:
    for name in expected.properties | actual.properties:
        wanted, found = expected.properties.get(name), actual.properties.get(name)
        if wanted != found:
            yield mismatch(RULE, _value(wanted), _value(found), f"{path}/{name}")
    for name in expected.children | actual.children:
        if name not in actual.children:
            yield mismatch(RULE, "this node", "none", f"{path}/{name}")
        elif name not in expected.children:
            yield mismatch(RULE, "only attested resources", "this node", f"{path}/{name}")
        else:
            yield from _differences(expected.children[name], actual.children[name], f"{path}/{name}")


def _value(value: bytes | None) -> str:
    return "no such property" if value is None else value.hex() or "an empty property"
