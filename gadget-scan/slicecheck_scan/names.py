"""Function names as they stand in the source, whatever a compiler or the loader has added."""

import re

# GCC's and LLVM's clones, and what the loader adds to tell two functions of one name apart.
_ADDED = re.compile(
    r"^[^:]+:(?!:)|(?:\.(?:isra|constprop|part|cold|lto_priv|localalias|llvm|specialized|__uniq|\d+)|#\d+)+$"
)
_UNNAMED = re.compile(r"(sub_[0-9a-f]+)?")
UNNAMED = "(no symbol)"


def plain_name(name: str) -> str:
    """The same after recompiling and relinking."""
    return UNNAMED if _UNNAMED.fullmatch(name) else _ADDED.sub("", name)


def plain_shape(shape: str) -> str:
    """Compilers number a function's static tables."""
    return re.sub(r"\.\d+\b", "", shape)


def may_have_other_arguments(name: str) -> bool:
    """A clone can drop, split and reorder its original's arguments."""
    return bool(re.search(r"\.(?:isra|constprop|part|specialized)\b", name))
