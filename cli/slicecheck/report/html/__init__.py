"""The report as one page that needs no network and runs no script. It is made from the JSON model alone."""

import base64
import hashlib
from collections.abc import Iterator
from importlib.resources import files

import jinja2
from markupsafe import Markup

from slicecheck.report.escaping import printable
from slicecheck.report.html.page import Page
from slicecheck.report.model import Report

LONGEST_TEXT = 2000


def _as_text(value: object) -> object:
    """Autoescape deals with markup; this, with control characters and length."""
    if isinstance(value, Markup) or not isinstance(value, str):
        return value
    rest = len(value) - LONGEST_TEXT
    return printable(value[:LONGEST_TEXT]) + (f"… ({rest:,} more characters)" if rest > 0 else "")


def lines(report: Report) -> Iterator[str]:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    style = (files(__name__) / "templates/style.css").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    page = environment.get_template("page.html").render(page=Page(report), style=Markup(style), digest=digest)
    # As character references, so that the page survives a pipe or a server with another encoding.
    yield from page.encode("ascii", "xmlcharrefreplace").decode().splitlines()
