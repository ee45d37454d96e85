"""One bar or one sample, drawn for a person to check."""

import io
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from featurestore.datasets import tables
from featurestore.datasets.index import BarIndex
from featurestore.datasets.inputs import (
    ChartReader,
    Graph,
    GraphReader,
    PooledTextReader,
    TextReader,
    Window,
    WindowReader,
)
from featurestore.numeric.arrays import Array

if TYPE_CHECKING:
    from featurestore.datasets.dataset import Dataset

WINDOW = 30
MOST_VALUES = 72
MONOSPACE: dict[str, Any] = {"family": "monospace", "fontsize": 8, "va": "top", "parse_math": False}


def bar_values(index: BarIndex, row: int) -> dict[str, Any]:
    """Every stored number of one bar, the bars' own columns first."""
    found: dict[str, Any] = {}
    for name, table in index.manifest.tables.items():
        names = [column.name for column in table.columns if column.kind == "number"]
        if names and index.manifest.reaches_bars(name):
            found |= {
                key: values[0].as_py()
                for key, values in zip(names, index.take(name, names, np.array([row])), strict=True)
            }
    return found


def bar_texts(index: BarIndex, row: int) -> dict[str, str | None]:
    """The prompt, if a model was asked, and the text."""
    if "analyses" not in index.manifest.views:
        return {}
    prompt, text = (
        index.take(table, [name], np.array([row]))[0][0].as_py()
        for table, name in (("prompts", "prompt"), ("texts", "text"))
    )
    analyst = index.manifest.views["analyses"].constants["analyst"]
    return {"analyst": analyst, "text": text} | ({} if analyst == "rules" else {"prompt": prompt})


def draw_bar(index: BarIndex, row: int) -> Image.Image:
    figure = Figure(figsize=(12, 8.4), layout="constrained")
    axes = figure.subplot_mosaic([["chart", "graph"], ["values", "text"]], width_ratios=[1, 1], height_ratios=[1, 1])
    rows, stored = np.array([row]), index.manifest.tables
    png = index.take("charts", ["png"], rows)[0][0].as_py() if "charts" in stored else None
    _picture(axes["chart"], "chart", png and np.asarray(Image.open(io.BytesIO(png)).convert("RGB")))
    length = min(WINDOW, int(index.age[row]) + 1)
    series = [column.name for column in stored["visibility"].columns] if "visibility" in stored else []
    if "close" in series:
        closes = Window(["close"], length).open(index).read("x", rows, None)["x"][0, :, 0]
        _arcs(axes["graph"], closes, Graph(["close"], length).open(index).read("x", rows, None)["x"][0, 0])
    else:
        _picture(axes["graph"], "graph", None)
    cells = [
        f"{name[:22]:<22}{'null' if value is None else format(value, '.6g'):>12}"
        for name, value in bar_values(index, row).items()
    ]
    half = (min(len(cells), MOST_VALUES) + 1) // 2
    lines = [f"{left}    {right}" for left, right in zip(cells[:half], [*cells[half : 2 * half], ""], strict=False)]
    _words(axes["values"], "values", "\n".join(lines), fontsize=6.5)
    _words(axes["text"], "text", _paragraphs(bar_texts(index, row)))
    return _rendered(figure, _title(index, row))


@dataclass(frozen=True)
class Sample:
    """`values` is a batch of one, less its first axis. `facts` has the label's dates, the prompt and the text."""

    values: dict[str, Any]
    facts: dict[str, Any]
    picture: Image.Image

    @classmethod
    def of(cls, dataset: "Dataset", row: int) -> "Sample":
        rows, readers = np.array([row]), dataset.loaded.readers
        values = {name: array[0] for name, array in dataset.read(rows).items()}
        facts = {name: array[0] for name, array in tables.label_dates(dataset, rows).items()}
        for name, reader in readers.items():
            if isinstance(reader, TextReader):
                facts |= bar_texts(dataset.index, row)
            elif isinstance(reader, PooledTextReader):
                facts[f"{name}_pooled"] = "\n".join(reader.texts(row)) or "nothing within the look-back"
        figure = Figure(figsize=(4.2 * max(len(readers), 2), 7), layout="constrained")
        grid = figure.add_gridspec(2, 1, height_ratios=[3, 2])
        top, bottom = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
        for axes, (name, reader) in zip(
            top.subplots(1, max(len(readers), 1), squeeze=False)[0], readers.items(), strict=False
        ):
            if isinstance(reader, WindowReader):
                axes.plot(
                    values[name][:, :12],
                    marker=".",
                    label=list(reader.columns[:12]) if reader.columns[1:] else reader.columns[0],
                )
                axes.set_title(name).axes.legend(fontsize=7)
            elif isinstance(reader, ChartReader | GraphReader):
                _picture(
                    axes,
                    name,
                    values[name].transpose(1, 2, 0) if isinstance(reader, ChartReader) else np.hstack(values[name]),
                )
            else:
                axes.plot(values[name], linewidth=0.5)
                axes.set_title(name)
        _words(
            bottom.subplots(),
            "",
            _paragraphs(({"y": values["y"]} if "y" in values else {}) | facts, 55 * max(len(readers), 2)),
        )
        return cls(values, facts, _rendered(figure, _title(dataset.index, row)))

    def __getitem__(self, name: str) -> Any:
        return (self.facts | self.values)[name]

    def save(self, file: str | Path) -> None:
        self.picture.save(file)

    def _repr_png_(self) -> bytes | None:
        return self.picture._repr_png_()


def _title(index: BarIndex, row: int) -> str:
    closed = str(index.time[row].astype("M8[m]")).replace("T", " ")
    return f"{index.symbols[index.symbol[row]]}   {index.date[row]}   known at {closed} UTC   {index.manifest.ref}"


def _paragraphs(facts: dict[str, Any], width: int = 78) -> str:
    wrapped = (
        "\n".join(textwrap.fill(line, width) for line in f"{name}: {value}"[:1200].splitlines())
        for name, value in facts.items()
    )
    return "\n\n".join(wrapped) or "none in this dataset"


def _words(axes: Axes, title: str, text: str, **style: Any) -> None:
    axes.set_axis_off()
    axes.set_title(title, loc="left")
    axes.text(0, 1, text, in_layout=False, **MONOSPACE | style)


def _picture(axes: Axes, title: str, pixels: Array | None) -> None:
    if pixels is None:
        _words(axes, title, "none for this bar or dataset")
        return
    axes.imshow(pixels, interpolation="nearest", cmap="gray")
    axes.set_axis_off()
    axes.set_title(title, loc="left")


def _arcs(axes: Axes, values: Array, graph: Array) -> None:
    bars = np.arange(len(values)) - len(values) + 1
    for a, b in zip(*np.nonzero(np.triu(graph)), strict=True):
        axes.plot(bars[[a, b]], values[[a, b]], color="tab:blue", linewidth=0.6, alpha=0.6)
    axes.plot(bars, values, "o", color="black", markersize=3)
    axes.set_title(f"visibility graph of the close: {int(graph.sum()) // 2} edges", loc="left")


def _rendered(figure: Figure, title: str) -> Image.Image:
    figure.suptitle(title, parse_math=False)
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=100)
    return Image.open(buffer).convert("RGB")
