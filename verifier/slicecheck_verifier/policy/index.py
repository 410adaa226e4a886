"""Finds the entries that a token could match, so that a large policy costs no more than a small one.

It approves nothing: the rules judge each entry that it gives.
"""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from slicecheck_verifier.policy.model import Release, Tables, TrustAnchor, Workload

Item = TypeVar("Item")
Key = TypeVar("Key")


class Index:
    """Each answer is in the policy's order."""

    def __init__(self, policy: "Tables") -> None:
        self._anchors = _grouped(policy.trust_anchors, lambda each: each.instance_id or each.key.instance_id)
        self._for_any_instance = [anchor for anchor in policy.trust_anchors if anchor.instance_id is None]
        self._releases = _grouped(enumerate(policy.firmware), lambda placed: _components(placed[1]))
        self._workloads = _grouped(policy.workloads, _measurements)

    def anchors(self, instance_id: bytes, *, names_its_key: bool = False) -> list["TrustAnchor"]:
        """Those that name this machine, or failing that the ones that name none and could have signed."""
        return self._anchors.get(instance_id) or ([] if names_its_key else self._for_any_instance)

    def releases(self, components: frozenset[bytes]) -> list["Release"]:
        placed = self._releases.get(components, []) + self._releases.get(None, [])
        return [release for _, release in sorted(placed)]

    def workloads(self, measurements: frozenset[bytes]) -> list["Workload"]:
        """For a guest's images, its RIM or its kernel."""
        return self._workloads.get(measurements, [])


def _components(release: "Release") -> frozenset[bytes] | None:
    """None if a component is approved by its signer."""
    pinned = [pin.digest for pin in release.components if pin.digest is not None]
    return frozenset(pinned) if len(pinned) == len(release.components) else None


def _measurements(workload: "Workload") -> frozenset[bytes]:
    return frozenset(filter(None, [workload.rim, workload.kernel, *(pin.digest for pin in workload.images)]))


def _grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
