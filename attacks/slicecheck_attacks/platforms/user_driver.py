"""A driver in the user's own Python file."""

from collections.abc import Callable
from pathlib import Path

from slicecheck_attacks import user_code
from slicecheck_attacks.errors import TargetError
from slicecheck_attacks.machines.base import BootPlan
from slicecheck_attacks.platforms.base import Platform
from slicecheck_attacks.platforms.verbs import VERBS


def load(path: Path, name: str) -> type[Platform]:
    """A subclass of the user's class. A fault while booting ends the run, and one in a verb that attack."""
    driver = getattr(user_code.load(path), name, None)
    if not (isinstance(driver, type) and issubclass(driver, Platform)):
        raise TargetError(f"{path} has no subclass of Platform named {name}")

    def booting(method: str, gives: type = object) -> Callable[..., object]:
        def call(*arguments: object) -> object:
            try:
                given = user_code.guarded(getattr(driver, method), path)(*arguments)
            except user_code.UserCodeError as error:
                raise TargetError(str(error)) from error
            if not isinstance(given, gives):
                raise TargetError(f"{path}: {name}.{method} must return a {gives.__name__}")
            return given

        return call

    verbs = {method for verb in VERBS.values() for method in vars(verb) if not method.startswith("_")}
    methods = {
        verb: user_code.guarded(getattr(driver, verb), path) for verb in verbs if hasattr(driver, verb)
    }
    methods |= {method: booting(method) for method in ("__init__", "connect")}
    return type(name, (driver,), methods | {"boot_plan": booting("boot_plan", BootPlan)})
