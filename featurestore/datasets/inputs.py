"""What a sample can hold: a window of numbers, an image, graphs, a vector, or the embeddings of texts."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np

from featurestore.datasets import scalers
from featurestore.datasets.columns import default_column, select, text_vectors
from featurestore.datasets.images import ImageReader
from featurestore.datasets.index import BarIndex
from featurestore.datasets.readers import GraphReader, Reader, WindowReader
from featurestore.datasets.reduction import ReducedReader
from featurestore.datasets.vectors import PooledVectorReader, VectorReader
from featurestore.errors import FeaturestoreError, unknown
from featurestore.numeric.durations import duration

LONGEST_WINDOW, LONGEST_GRAPH = 100_000, 65


class Input:
    """The base class of a dataset's inputs. An input says what to read, and `open` loads it."""

    def open(self, index: BarIndex) -> Reader:
        """Load this input's columns from one version."""
        raise NotImplementedError


@dataclass(frozen=True)
class Window(Input):
    """The last `length` bars of some number columns, as [B, length, columns] float32, oldest first.

    Prices and share counts are restated to the window's last bar, so a split makes no jump.

    Parameters
    ----------
    columns : sequence of str
        Each is `TABLE.COLUMN`, a bare name that is unique, or a pattern such as "alpha158.*".
    length : int
        How many bars.
    scale : {"zscore", "minmax", "robust", "rank", "window", None}
        The first three are fitted by a split, on its training rows. "rank" ranks among the members at each bar time.
        "window" z-scores each window, and adds `NAME_mean` and `NAME_std` to undo that.
    clip : float, optional
        A bound on the scaled values.
    nulls : {"drop", "keep", "mask"}
        "drop" leaves out samples that have a null, "keep" gives NaN, and "mask" gives 0 and adds `NAME_mask`.
    within_session : bool
        Keep each window of intraday bars inside one session.

    Examples
    --------
    >>> snap.dataset({"x": fs.Window(["close", "indicators.rsi_14"], 30)})
    """

    columns: Sequence[str]
    length: int = 1
    _: KW_ONLY
    scale: Literal["zscore", "minmax", "robust", "rank", "window"] | None = "zscore"
    clip: float | None = None
    nulls: Literal["drop", "keep", "mask"] = "drop"
    within_session: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", _names(self.columns, self.length, LONGEST_WINDOW))
        if self.scale not in scalers.METHODS:
            raise unknown("scale", self.scale, filter(None, scalers.METHODS))
        if self.clip is not None and not (isinstance(self.clip, int | float) and self.clip > 0):
            raise FeaturestoreError(f"`clip` is a positive number; got {self.clip!r}.")
        if self.nulls not in ("drop", "keep", "mask"):
            raise unknown("null policy", self.nulls, ("drop", "keep", "mask"))

    def open(self, index: BarIndex) -> Reader:
        return WindowReader(
            index,
            select(index.manifest, self.columns, "number"),
            self.length,
            scale=self.scale,
            clip=self.clip,
            nulls=self.nulls,
            within_session=self.within_session,
        )


@dataclass(frozen=True)
class Graph(Input):
    """Each series' visibility graph over the last `length` bars, as [B, series, length, length] float32.

    Parameters
    ----------
    series : sequence of str
        Graph columns, named as for `Window`.
    length : int
        How many bars, up to 65.

    Examples
    --------
    >>> snap.dataset({"graph": fs.Graph(["close", "volume"], 30)})
    """

    series: Sequence[str]
    length: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "series", _names(self.series, self.length, LONGEST_GRAPH))

    def open(self, index: BarIndex) -> Reader:
        return GraphReader(index, [place for _, place in select(index.manifest, self.series, "graph")], self.length)


@dataclass(frozen=True)
class Chart(Input):
    """An image of each bar, as [B, 3, height, width] uint8 RGB, or with one channel if the column is grey.

    Parameters
    ----------
    column : str, optional
        An image column, or a table that has one. Its images may be any PNG or JPEG, all of one size. By default it is
        the standard chart, `png`.

    Examples
    --------
    >>> snap.dataset({"chart": fs.Chart(), "big": fs.Chart("big.png")})
    """

    column: str | None = None

    def __post_init__(self) -> None:
        if self.column is not None:
            _require_name(self.column)

    def open(self, index: BarIndex) -> Reader:
        if self.column:
            return ImageReader(index, *select(index.manifest, [self.column], "image")[0][1])
        charts = [pair for pair in index.manifest.columns("bar") if (pair[1].name, pair[1].kind) == ("png", "image")]
        return ImageReader(index, *default_column(index.manifest, charts, "charts"))


@dataclass(frozen=True)
class Vector(Input):
    """A vector of each bar, such as the embedding of its chart, as [B, width] float32.

    Parameters
    ----------
    column : str
        A vector column, or a table that has one.
    mask : bool
        Keep the bars that have no vector. They get zeros, and are false in `NAME_mask`.
    components : int, optional
        Give only this many principal components, as [B, components]. A split fits them on its training rows.

    Examples
    --------
    >>> snap.dataset({"look": fs.Vector("look"), "few": fs.Vector("look", components=8)})
    """

    column: str
    _: KW_ONLY
    mask: bool = False
    components: int | None = None

    def __post_init__(self) -> None:
        _require_name(self.column)
        if self.components is not None and not (
            np.issubdtype(type(self.components), np.integer) and self.components > 0
        ):
            raise FeaturestoreError(f"`components` is a positive whole number; got {self.components!r}.")

    def open(self, index: BarIndex) -> Reader:
        reader = VectorReader(index, *select(index.manifest, [self.column], "vector")[0][1], mask=self.mask)
        return ReducedReader(reader, self.components) if self.components else reader


@dataclass(frozen=True)
class Text(Input):
    """The embedding of a bar's text, or the mean embedding of recent events' texts, as [B, width] float32.

    Parameters
    ----------
    data : str, optional
        A table or column of texts, or the table that embeds them. By default, each bar's analysis.
    lookback : str
        For events, such as added news: pool the texts that became known within this time. It always reaches back to
        the symbol's previous bar at least, so a weekend's news is read on Monday.
    mask : bool
        Keep the bars that have no text. They get zeros, and are false in `NAME_mask`. Events always have this mask.

    Examples
    --------
    >>> snap.dataset({"analysis": fs.Text(), "news": fs.Text("news", "3D")})
    """

    data: str | None = None
    lookback: str = "1D"
    _: KW_ONLY
    mask: bool = False

    def __post_init__(self) -> None:
        if self.data is not None:
            _require_name(self.data)
        duration(self.lookback)

    def open(self, index: BarIndex) -> Reader:
        table, column = text_vectors(index.manifest, self.data)
        if not index.manifest.reaches_bars(table):
            return PooledVectorReader(index, table, column, duration(self.lookback))
        if self.lookback != Text.lookback:
            raise FeaturestoreError(f"A look-back pools events, and {table} has one text for each bar; leave it out.")
        return VectorReader(index, table, column, mask=self.mask)


def _names(names: Sequence[str], length: int, longest: int) -> tuple[str, ...]:
    if not names or length is True or not isinstance(length, int | np.integer) or not 1 <= length <= longest:
        raise FeaturestoreError(
            f"An input needs at least one column, and a length from 1 to {longest:,}; got {length!r}."
        )
    listed = (names,) if isinstance(names, str) else tuple(names)
    if not all(isinstance(name, str) for name in listed):
        raise FeaturestoreError(f"An input's columns are names, such as 'close'; got {names!r}.")
    return listed


def _require_name(name: object) -> None:
    if not isinstance(name, str) or not name or name.endswith("*"):
        raise FeaturestoreError(f"This input takes the name of one column or table; got {name!r}.")
