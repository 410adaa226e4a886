"""Drivers: how to bring agents up on each kind of firmware, and which verbs it has."""

import importlib

from slicecheck_attacks.errors import TargetError
from slicecheck_attacks.platforms import user_driver
from slicecheck_attacks.platforms.base import Platform
from slicecheck_attacks.platforms.verbs import VERBS
from slicecheck_attacks.target import Target

BUILT_IN = {
    "static": "base:Platform",
    "core-slicing": "managed:Managed",
    "bareslice": "bareslice:BareSlice",
    "core-gapping": "core_gapping:CoreGapping",
    "quarantine": "quarantine:Quarantine",
    "twinvisor": "twinvisor:TwinVisor",
    "opensbi": "opensbi:OpenSbi",
}


def driver_of(target: Target) -> type[Platform]:
    name = target.file.platform.driver
    file, _, class_name = name.rpartition(":")
    if file:
        return user_driver.load(target.locate(file), class_name)
    if name not in BUILT_IN:
        raise TargetError(f"{target.name}: the driver must be FILE.py:CLASS or one of {', '.join(BUILT_IN)}")
    module, _, attribute = BUILT_IN[name].partition(":")
    driver: type[Platform] = getattr(importlib.import_module(f"{__name__}.{module}"), attribute)
    return driver


def verbs(driver: type[Platform]) -> set[str]:
    return {name for name, protocol in VERBS.items() if issubclass(driver, protocol)}
