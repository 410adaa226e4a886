"""Lists of functions: plain names, or what ftrace or `slicecheck attack --trace` writes."""

import re
from pathlib import Path
from typing import NamedTuple

from slicecheck_scan.errors import ScanError
from slicecheck_scan.typed_files import naming
from slicecheck_sdk.typed_files import read_lines

_NAME = r"(?P<name>[A-Za-z_.$][\w.$@#]*)"
_MODULE = r"(?: \[\w+\])?"
_PLAIN = re.compile(rf"{_NAME}(?:\s+#.*)?")
_TRACED = [
    re.compile(pattern)
    for pattern in (
        rf"\d: (?:function: +)?{_NAME}(?:\+0x\w+/0x\w+)?{_MODULE}(?:\(.*\))?(?: <-.*)?$",  # function
        rf"(?:^|\|) *{_NAME}{_MODULE}\(.*\)(?: \{{|;)",  # function_graph
        rf"^{_NAME} \[\w+\]$",  # available_filter_functions, set_ftrace_filter
        rf"^{_NAME} +\d+ +[\d.]+ us",  # trace_stat/function0
    )
]
# Closing braces, task switches, rules, headings and trace events.
_NO_FUNCTION = re.compile(r"^\}|\| *(?:\}|/\*|$)|=>|<=|^[- ]+$|^Function +Hit|^cpus=|\d: \w+: |\d: 0x")
_LOST = re.compile(r"\[LOST (?:\d+ )?EVENTS\]|^# entries-in-buffer/entries-written: (\d+)/(?!\1\b)")

_OUR_HEADING = re.compile(r"# slicecheck trace, version (.*)")
_INCOMPLETE = "# incomplete: "


class FunctionList(NamedTuple):
    names: list[str]
    traced: bool
    """A trace covers a whole kernel, so most of its functions may be in other files."""
    incomplete: str | None
    """Why it may lack functions."""


def read(path: Path) -> FunctionList:
    names: dict[str, None] = {}
    traced = ours = False
    incomplete = None
    with naming(path):
        for number, text in enumerate(read_lines(path), 1):
            line = text.strip()
            if match := _OUR_HEADING.fullmatch(line):
                ours = True
                if match[1] != "1":
                    raise ScanError(f"{path} is a trace of version {match[1]}; this slicecheck reads 1")
            elif line.startswith(_INCOMPLETE):
                incomplete = line.removeprefix(_INCOMPLETE)
            elif _LOST.search(line):
                incomplete = "ftrace lost events, so enlarge buffer_size_kb"
            elif not line or line.startswith("#"):
                continue
            elif ours:
                # Some compilers' names hold spaces and brackets.
                names[re.split(r"\s+# ", line)[0]] = None
            elif match := _PLAIN.fullmatch(line):
                names[match["name"]] = None
            elif match := next(filter(None, (form.search(line) for form in _TRACED)), None):
                names[match["name"]], traced = None, True
            elif not _NO_FUNCTION.search(line):
                raise ScanError(
                    f"{path}:{number} is neither one function's name nor a line of ftrace: {line!a:.60}"
                )
    if not names:
        why = f": {incomplete or 'no firmware ran on a guest core, so there is no stub to scan'}" * ours
        raise ScanError(f"{path} lists no function{why}")
    return FunctionList(list(names), traced, incomplete)
