"""JUnit XML. An inconclusive result is an error, since viewers show a skip as green."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from html import escape

from slicecheck.report import wording
from slicecheck.report.escaping import printable
from slicecheck.report.model import Report, Result

ELEMENTS = {"fail": "failure", "inconclusive": "error", "skip": "skipped", "waived": "skipped"}


def _xml(text: str) -> str:
    """ASCII, so that it is right whatever the encoding of standard output."""
    return escape(printable(text)).encode("ascii", "xmlcharrefreplace").decode()


def _totals(results: Iterable[Result]) -> str:
    seen = Counter(ELEMENTS.get(result.status) for result in results)
    return (
        f'tests="{seen.total()}" failures="{seen["failure"]}" '
        f'errors="{seen["error"]}" skipped="{seen["skipped"]}"'
    )


def _case(result: Result, name: str) -> str:
    # Lines are joined by a reference, so that no text starts a line of a CI log.
    body = "&#10;".join(map(_xml, [result.message, *wording.further_lines(result.details)]))
    if element := ELEMENTS.get(result.status):
        message = result.message
        if result.status == "waived":
            message = f"{wording.waiver(result.details) or 'waived'}: {message}"
        inner = f'<{element} type="{result.status}" message="{_xml(message)}">{body}</{element}>'
    else:
        inner = f"<system-out>{body}</system-out>"
    return f'    <testcase classname="{_xml(result.subject)}" name="{_xml(name)}">{inner}</testcase>'


def _name(result: Result) -> str:
    function = result.details.get("function") if result.check == "scan" else None
    return f"{result.id} in {function}" if function else result.id


def lines(report: Report) -> Iterator[str]:
    results = wording.with_cause(report)
    suites: dict[str, list[Result]] = defaultdict(list)
    for result in wording.worst_first(results):
        by_target = result.check in ("attack", "mutant")
        suites[f"{result.check} {result.subject}" if by_target else result.check].append(result)
    yield '<?xml version="1.0" encoding="UTF-8"?>'
    yield f'<testsuites name="slicecheck {_xml(report.command)}" {_totals(results)}>'
    # A viewer keeps one case of each name, and that could be the one that passed.
    seen: Counter[tuple[str, str]] = Counter()
    for suite, members in suites.items():
        yield f'  <testsuite name="{_xml(suite)}" {_totals(members)}>'
        for result in members:
            name = _name(result)
            seen[result.subject, name] += 1
            number = seen[result.subject, name]
            yield _case(result, name if number == 1 else f"{name} ({number})")
        yield "  </testsuite>"
    yield "</testsuites>"
