"""A file in RAM with no name in any folder."""

import ctypes
import os

CLOSE_ON_EXEC = 1
# Portable builds of Python, such as conda's, have no os.memfd_create.
_libc = ctypes.CDLL(None, use_errno=True)


def create(label: str) -> int:
    descriptor: int = _libc.memfd_create(label.encode(), CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor
