"""Draw one bar or one sample for a person to check."""

import io
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.gridspec import GridSpec
from PIL import Image

from featurestore.datasets import tables
from featurestore.datasets.columns import embedded_text
from featurestore.datasets.events import EventReader
from featurestore.datasets.images import ImageReader
from featurestore.datasets.index import BarIndex
from featurestore.datasets.one_bar import bar_graphs, bar_texts, bar_values
from featurestore.datasets.readers import Reader, WindowReader
from featurestore.datasets.samples import Samples
from featurestore.datasets.vectors import VectorReader
from featurestore.numeric.arrays import Array
from featurestore.png.decoding import open_image

MOST_VALUES, MOST_LINES, IMAGES_ACROSS, GRAPHS_ACROSS = 90, 12, 3, 4
MONOSPACE: dict[str, Any] = {"family": "monospace", "fontsize": 8, "va": "top", "parse_math": False}


def draw_bar(index: BarIndex, row: int) -> Image.Image:
    """Draw a bar's images and graphs, and below them its numbers and texts."""
    images, graphs = bar_values(index, row, "image"), bar_graphs(index, row)
    image_lines, graph_lines = -(-len(images) // IMAGES_ACROSS), -(-len(graphs) // GRAPHS_ACROSS)
    heights = [3.6] * image_lines + [2.0] * graph_lines + [4.2]
    figure = Figure(figsize=(12, sum(heights)), layout="constrained")
    grid = figure.add_gridspec(len(heights), 1, height_ratios=heights)
    for axes, (name, file) in zip(_panels(figure, grid, 0, image_lines, len(images)), images.items(), strict=True):
        _picture(axes, name, np.asarray(open_image(file, name).convert("RGB")) if file else None)
    for axes, name in zip(_panels(figure, grid, image_lines, graph_lines, len(graphs)), graphs, strict=True):
        _graph(axes, name, *graphs[name])
    numbers, texts = figure.add_subfigure(grid[-1]).subplots(1, 2, width_ratios=[5, 4])
    cells = [
        f"{name[:22]:<22}{'null' if value is None else format(value, '.6g'):>12}"
        for name, value in bar_values(index, row, "number").items()
    ]
    height = -(-min(len(cells), MOST_VALUES) // 3)
    listed = ["  ".join(cells[line : 3 * height : height]) for line in range(height)]
    title = "values" if len(cells) <= MOST_VALUES else f"the first {MOST_VALUES} of {len(cells):,} values"
    _words(numbers, title, "\n".join(listed), fontsize=6.5)
    _words(texts, "text", _paragraphs(bar_texts(index, row), 72))
    return _rendered(figure, _title(index, row))


@dataclass(frozen=True)
class Sample:
    """One sample, as `Dataset.sample` gives it. `sample[name]` looks among its values and its facts.

    Attributes
    ----------
    values : dict
        A batch of this one sample, without the batch's first axis.
    facts : dict
        The label's end and status, and the texts behind its text inputs.
    picture : PIL.Image.Image
        A drawing of both.
    """

    values: dict[str, Any]
    facts: dict[str, Any]
    picture: Image.Image

    @classmethod
    def of(cls, samples: Samples, row: int) -> "Sample":
        """Read and draw one row of a dataset."""
        rows, readers, index = np.array([row]), samples.loaded.readers, samples.index
        values = {name: array[0] for name, array in samples.read(rows).items()}
        facts = {name: array[0] for name, array in tables.label_dates(samples, rows).items()}
        for name, reader in readers.items():
            if isinstance(reader, VectorReader) and embedded_text(index.manifest, *reader.located[0]):
                facts |= bar_texts(index, row)
            elif isinstance(reader, EventReader):
                facts[f"{name}_pooled"] = "\n".join(reader.texts(row)) or "nothing within the look-back"
        figure = Figure(figsize=(4.2 * max(len(readers), 2), 7), layout="constrained")
        grid = figure.add_gridspec(2, 1, height_ratios=[3, 2])
        panels = figure.add_subfigure(grid[0]).subplots(1, max(len(readers), 1), squeeze=False)[0]
        for axes, (name, reader) in zip(panels, readers.items(), strict=False):
            _draw_input(axes, name, reader, values[name])
        words = _paragraphs(({"y": values["y"]} if "y" in values else {}) | facts, 55 * max(len(readers), 2))
        _words(figure.add_subfigure(grid[1]).subplots(), "", words)
        return cls(values, facts, _rendered(figure, _title(index, row)))

    def __getitem__(self, name: str) -> Any:
        return (self.facts | self.values)[name]

    def save(self, file: str | Path) -> None:
        """Write the picture to a file, such as "sample.png"."""
        self.picture.save(file)

    def _repr_png_(self) -> bytes | None:
        return self.picture._repr_png_()


def _draw_input(axes: Axes, name: str, reader: Reader, values: Array) -> None:
    if isinstance(reader, WindowReader):
        labels = list(reader.columns[:MOST_LINES]) if reader.columns[1:] else reader.columns[0]
        axes.plot(values[:, :MOST_LINES], marker=".", label=labels)
        axes.set_title(name)
        axes.legend(fontsize=7)
    elif isinstance(reader, ImageReader):
        _picture(axes, name, values.transpose(1, 2, 0))
    elif isinstance(reader, EventReader) and values.ndim == 3:
        _picture(axes, f"{name}: the length of each item's vector", np.linalg.norm(values, axis=2))
    elif values.ndim == 3:
        _picture(axes, name, _tiled(values))
    else:
        axes.plot(values, linewidth=0.5)
        axes.set_title(name)


def _tiled(matrices: Array) -> Array:
    """Lay matrices out in a square, each scaled to its own range, with gaps between them."""
    low, span = matrices.min(axis=(1, 2), keepdims=True), np.ptp(matrices, axis=(1, 2), keepdims=True)
    across = int(np.ceil(np.sqrt(len(matrices))))
    scaled = (matrices - low) / np.where(span > 0, span, 1)
    padded = np.pad(scaled, ((0, -len(scaled) % across), (0, 2), (0, 2)), constant_values=np.nan)
    return np.vstack([np.hstack(list(padded[at : at + across])) for at in range(0, len(padded), across)])[:-2, :-2]


def _panels(figure: Figure, grid: GridSpec, first: int, lines: int, count: int) -> list[Axes]:
    """Make `count` axes on some lines of a grid."""
    if not count:
        return []
    panels = list(
        figure.add_subfigure(grid[first : first + lines]).subplots(lines, -(-count // lines), squeeze=False).flat
    )
    for unused in panels[count:]:
        unused.set_axis_off()
    return panels[:count]


def _title(index: BarIndex, row: int) -> str:
    closed = str(index.time[row].astype("M8[m]")).replace("T", " ")
    return f"{index.symbols[index.symbol[row]]}   {index.date[row]}   known at {closed} UTC   {index.manifest.ref}"


def _paragraphs(facts: dict[str, Any], width: int) -> str:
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
        _words(axes, title, "none for this bar")
        return
    axes.imshow(pixels, interpolation="nearest", cmap="gray")
    axes.set_axis_off()
    axes.set_title(title, loc="left")


def _graph(axes: Axes, name: str, values: Array, graph: Array) -> None:
    """Draw a graph's edges between the points of its series, or its adjacency matrix if the series is not stored."""
    if np.isnan(values).all():
        _picture(axes, "", graph)
    else:
        points = np.column_stack([np.arange(len(values)) - len(values) + 1, values])
        axes.add_collection(LineCollection(list(points[np.argwhere(np.triu(graph))]), linewidths=0.5, alpha=0.6))
        axes.plot(*points.T, "o", color="black", markersize=2)
        axes.tick_params(labelsize=6)
    axes.set_title(f"{name}: {int(graph.sum()) // 2} edges", loc="left", fontsize=8)


def _rendered(figure: Figure, title: str) -> Image.Image:
    figure.suptitle(title, parse_math=False)
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=100)
    return Image.open(buffer).convert("RGB")
