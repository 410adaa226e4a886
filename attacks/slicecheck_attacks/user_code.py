"""Loads the user's own Python files, which hold drivers and attacks, and names the line when they fail."""

import functools
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import ParamSpec, TypeVar

from slicecheck_attacks.build import cache
from slicecheck_attacks.errors import HarnessError, MachineError, TargetError
from slicecheck_attacks.typed_files import read_text

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")


class UserCodeError(MachineError):
    """The user's code raised something. The attack that was running is inconclusive."""


def load(path: Path) -> ModuleType:
    if not path.is_file():
        raise TargetError(f"the Python file {path} does not exist")
    return _execute(path.resolve(), read_text(path))


@functools.cache
def _execute(path: Path, text: str) -> ModuleType:
    module = ModuleType(f"slicecheck_user_{cache.digest([str(path)])}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    # Last, so that the file can import its neighbours but none of them can stand in for a library.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    try:
        exec(compile(text, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise TargetError(_describe(error, path)) from error
    return module


def guarded(
    function: Callable[Parameters, Returned], path: Path, passing: tuple[type[Exception], ...] = ()
) -> Callable[Parameters, Returned]:
    """Catches `sys.exit` too, whose status would otherwise be taken for a verdict."""

    @functools.wraps(function)
    def call(*arguments: Parameters.args, **named: Parameters.kwargs) -> Returned:
        try:
            return function(*arguments, **named)
        except (Exception, SystemExit) as error:
            if isinstance(error, (HarnessError, *passing)):
                raise
            raise UserCodeError(_describe(error, path)) from error

    return call


def _describe(error: BaseException, path: Path) -> str:
    place, message = str(path), str(error)
    for frame in traceback.extract_tb(error.__traceback__):
        if frame.filename == str(path):
            place = f"{path}:{frame.lineno}"
    if isinstance(error, SyntaxError) and error.lineno:
        place, message = f"{error.filename}:{error.lineno}", error.msg
    return f"{place}: {type(error).__name__}" + (message and f": {' '.join(message.split())}")
