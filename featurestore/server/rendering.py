"""Filling in the pages' templates. Every value is escaped, so text from files and models stays text."""

import base64
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import numpy as np
import pandas as pd
from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, FileSystemLoader

from featurestore.formatting import counted, size

PLOTLY_URL = f"/plotly-{version('plotly')}.min.js"
PAGE_ROWS = 50
CELL_CHARACTERS = 2000


def page(request: Request, template: str, *, status: int = 200, **values: Any) -> HTMLResponse:
    """Render a template. On a dataset's pages, `at` is the dataset as the address names it."""
    at = request.path_params.get("name") if "snapshot" in values else None

    def here(**changes: Any) -> str:
        """This page's address, with some parameters changed."""
        given = {name: request.query_params.getlist(name) for name in request.query_params}
        return "?" + _query(given | changes)

    html = TEMPLATES.get_template(f"{template}.html.j2").render(values, at=at, here=here, view=template)
    return HTMLResponse(html, status, {"cache-control": "no-cache"})


def url(at: str, view: str = "", **parameters: Any) -> str:
    """The address of one of a dataset's views."""
    query = _query(parameters)
    return f"/datasets/{quote(at, safe='@')}{view and '/' + view}{query and '?' + query}"


def _query(parameters: dict[str, Any]) -> str:
    return urlencode({name: value for name, value in parameters.items() if value not in (None, "")}, doseq=True)


def cell(value: Any) -> str:
    """Any stored value as short text."""
    if isinstance(value, bytes | bytearray):
        return f"<{len(value):,} bytes>"
    if isinstance(value, list | tuple | np.ndarray):
        return ", ".join(map(cell, value[:12])) + (f", ... ({len(value):,} in all)" if len(value) > 12 else "")
    if isinstance(value, dict):
        return ", ".join(f"{name}: {cell(item)}" for name, item in value.items())
    if pd.isna(value):
        return "-"
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S %Z}".replace(":00 ", " ").strip()
    if is_number(value):
        return f"{value:,}" if isinstance(value, int | np.integer) else f"{value:,.{6 if abs(value) < 1e6 else 10}g}"
    return text if len(text := str(value)) <= CELL_CHARACTERS else text[:CELL_CHARACTERS] + "..."


def is_number(value: Any) -> bool:
    """Whether a value is aligned to the right in a table."""
    return isinstance(value, int | float | np.number) and not isinstance(value, bool)


def age(moment: str) -> str:
    """How long ago an ISO time was, in its largest unit."""
    seconds = (datetime.now(UTC) - datetime.fromisoformat(moment)).total_seconds()
    units = (("day", 86_400), ("hour", 3600), ("minute", 60))
    return next((f"{counted(int(seconds // s), unit)} ago" for unit, s in units if seconds >= s), "just now")


TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.globals |= {"url": url, "plotly_url": PLOTLY_URL, "page_rows": PAGE_ROWS}
TEMPLATES.filters |= {"cell": cell, "size": size, "age": age, "counted": counted}
TEMPLATES.filters["base64"] = lambda data: base64.b64encode(data).decode()
TEMPLATES.tests["numeric"] = is_number
