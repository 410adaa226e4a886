"""The device tree that a host hands to a slice."""

from slicecheck_sdk.layout import Range, Resources
from slicecheck_verifier.devicetree import Node, Tree, cells, flatten, strings, wide_cells


def describe(resources: Resources, command_line: str) -> bytes:
    """A flattened tree that lists exactly these resources."""
    return flatten(tree_of(resources, command_line))


def tree_of(resources: Resources, command_line: str) -> Tree:
    def located(window: Range, **texts: str) -> Node:
        properties = {key: strings(text) for key, text in texts.items()}
        return Node({**properties, "reg": wide_cells(window.base, window.size)})

    cpus = Node({"#address-cells": cells(1), "#size-cells": cells(0)})
    for core in resources.cores:
        cpus.children[f"cpu@{core:x}"] = Node({"device_type": strings("cpu"), "reg": cells(core)})
    root = Node(
        {"#address-cells": cells(2), "#size-cells": cells(2), "compatible": strings("slicecheck,slice")},
        {"chosen": Node({"bootargs": strings(command_line)}), "cpus": cpus},
    )
    for window in resources.memory:
        root.children[f"memory@{window.base:x}"] = located(window, device_type="memory")
    for device in resources.devices:
        node = located(device.window, compatible=f"slicecheck,{device.name}")
        root.children[f"{device.name}@{device.window.base:x}"] = node
    return Tree(root, boot_cpu=min(resources.cores, default=0))
