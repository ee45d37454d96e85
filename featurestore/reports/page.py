"""The page, and its sections. All text is escaped, and the page may load nothing and run nothing."""

import base64
import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
from jinja2 import Environment
from matplotlib.figure import Figure

from featurestore import disk
from featurestore.errors import FeaturestoreError
from featurestore.formatting import figure

STYLE: Any = {
    "text.parse_math": False,
    "date.converter": "concise",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
}


@dataclass(frozen=True)
class Section:
    """One titled part of a page, with a picture or a table. The first of `rows` is the table's header."""

    title: str
    note: str = ""
    png: bytes | None = None
    rows: Sequence[Sequence[Any]] = ()


def plotted(
    title: str, note: str, draw: Callable[[Any], object], grid: tuple[int, int] = (1, 1), height: float = 2.9
) -> Section:
    """Return a section whose picture `draw` makes on a grid of Matplotlib axes."""
    with matplotlib.rc_context(STYLE):
        canvas = Figure(figsize=(6.2, height), layout="constrained")
        draw(canvas.subplots(*grid))
        for axes in canvas.axes:
            if 1 < len(axes.get_legend_handles_labels()[0]) < 9:
                axes.legend(frameon=False)
        canvas.savefig(png := io.BytesIO(), format="png", dpi=130)
    return Section(title, note, png.getvalue())


def require_html(out: Path) -> None:
    """Refuse a name that is not a web page's, so that no other kind of file is overwritten."""
    if out.suffix.lower() not in (".html", ".htm"):
        raise FeaturestoreError(f"A report is a web page; name it {out.stem or 'report'}.html.")


def write_page(out: Path, title: str, summary: Iterable[str], sections: Iterable[Section]) -> Path:
    """Write a page with some lines of summary, and then the sections."""
    require_html(out)
    jinja = Environment(autoescape=True)
    jinja.filters |= {"figure": figure, "base64": lambda png: base64.b64encode(png).decode()}
    template = jinja.from_string(Path(__file__).with_name("page.html.j2").read_text("utf-8"))
    disk.write(out.resolve(), template.render(title=title, summary=summary, sections=sections).encode(), durable=False)
    return out
