"""The guest SDK; docs/sdk.md is its manual. The freestanding C libraries are in the `c` folder.

Names load on first use, because the verifier imports `layout` and needs none of the rest.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from slicecheck_sdk.client import fetch_result as fetch_result
    from slicecheck_sdk.evidence import attest as attest
    from slicecheck_sdk.evidence import check_layout as check_layout
    from slicecheck_sdk.evidence import extend as extend
    from slicecheck_sdk.line import Line as Line
    from slicecheck_sdk.secrets import fetch_secret as fetch_secret
else:
    _HOMES = {"fetch_result": "client", "fetch_secret": "secrets", "Line": "line"}
    _HOMES |= dict.fromkeys(("attest", "check_layout", "extend"), "evidence")
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
