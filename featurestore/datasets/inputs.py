"""What a sample can hold: a window of numbers, a stored image, a vector, or the embeddings of texts."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np

from featurestore.datasets import scalers
from featurestore.datasets.aggregates import select_numbers
from featurestore.datasets.columns import default_column, select, text_vectors
from featurestore.datasets.events import EventMeanReader, EventSequenceReader
from featurestore.datasets.images import StoredImageReader
from featurestore.datasets.index import BarIndex
from featurestore.datasets.readers import Reader, WindowReader
from featurestore.datasets.reduction import ReducedReader
from featurestore.datasets.vectors import VectorReader
from featurestore.errors import FeaturestoreError, unknown
from featurestore.numeric.durations import duration
from featurestore.store.manifest import match_column

LONGEST_WINDOW, LONGEST_SEQUENCE = 100_000, 100_000


class Input:
    """The base class of a dataset's inputs. An input says what to read, and `open` loads it.

    Examples
    --------
    >>> @dataclass(frozen=True)
    ... class Momentum(Input):
    ...     def open(self, index):
    ...         return Window(["log_return"], 20).open(index)
    >>> snap.dataset({"x": Momentum()}, fs.Return(5))
    """

    def open(self, index: BarIndex) -> Reader:
        """Load this input's columns from one version.

        Parameters
        ----------
        index : BarIndex
            The bars of the version.

        Returns
        -------
        Reader
            Says which rows have a whole input, and reads batches of them.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class Window(Input):
    """The last `length` bars of some number columns, as [B, length, columns] float32, oldest first.

    Prices and share counts are restated to the window's last bar, so a split makes no jump.

    Parameters
    ----------
    columns : sequence of str
        Each is `TABLE.COLUMN`, a bare name that is unique, or a pattern such as "alpha158.*". It may also be an
        aggregate of each bar's events, such as "news.count" or "news.likes_mean".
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
        object.__setattr__(self, "columns", input_names(self.columns, self.length, LONGEST_WINDOW))
        if self.scale not in scalers.METHODS:
            raise unknown("scale", self.scale, filter(None, scalers.METHODS))
        if self.clip is not None and not (isinstance(self.clip, int | float) and self.clip > 0):
            raise FeaturestoreError(f"`clip` is a positive number; got {self.clip!r}.")
        if self.nulls not in ("drop", "keep", "mask"):
            raise unknown("null policy", self.nulls, ("drop", "keep", "mask"))

    def open(self, index: BarIndex) -> Reader:
        return WindowReader(
            index,
            select_numbers(index.manifest, self.columns),
            self.length,
            scale=self.scale,
            clip=self.clip,
            nulls=self.nulls,
            within_session=self.within_session,
        )


@dataclass(frozen=True)
class StoredImage(Input):
    """A stored image of each bar, as `fs.Chart` reads it when it is given no description.

    Parameters
    ----------
    column : str, optional
        An image column, or a table that has one. By default it is the standard chart, `png`.
    """

    column: str | None = None

    def __post_init__(self) -> None:
        if self.column is not None:
            _require_name(self.column)

    def open(self, index: BarIndex) -> Reader:
        if self.column:
            return StoredImageReader(index, *select(index.manifest, [self.column], "image")[0][1])
        charts = [pair for pair in index.manifest.columns("bar") if (pair[1].name, pair[1].kind) == ("png", "image")]
        return StoredImageReader(index, *default_column(index.manifest, charts, "charts"))


@dataclass(frozen=True)
class Vector(Input):
    """A vector of each bar, such as the embedding of its chart, as [B, width] float32.

    Parameters
    ----------
    column : str
        A vector column, or a table that has one. If its vectors belong to events, such as headlines, each bar has the
        mean of its own events' vectors.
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
        _require_components(self.components)

    def open(self, index: BarIndex) -> Reader:
        table, column = index.manifest.find(self.column, "vector", grain=_grain_of(index, self.column))
        reader: Reader
        if index.manifest.reaches_bars(table):
            reader = VectorReader(index, table, column, mask=self.mask)
        else:
            reader = EventMeanReader(index, table, column, mask=self.mask)
        return ReducedReader(reader, self.components) if self.components else reader


@dataclass(frozen=True)
class Text(Input):
    """Embeddings of texts: a bar's own, the mean of recent events', or a sequence of recent events'.

    The first two are [B, width] float32. With `bars` or `per_bar` it is [B, bars, per_bar, width], oldest first and
    padded with zeros. `NAME_mask` then marks the real items, and `NAME_age` gives each one's age in days at the
    sample's close; both are [B, bars, per_bar].

    Parameters
    ----------
    data : str, optional
        A table or column of texts, or the table that embeds them. By default, each bar's analysis.
    lookback : str
        For the mean of events, such as added news: pool the texts that became known within this time. It always
        reaches back to the symbol's previous bar at least, so a weekend's news is read on Monday.
    mask : bool
        Keep the bars that have no text. They get zeros, and are false in `NAME_mask`. Events always have this mask.
    bars : int, optional
        Give the events of this many bars, by default 1. An event belongs to the first bar that closes at or after it
        became known.
    per_bar : int, optional
        Keep this many of each bar's events, the latest ones. By default 30.
    components : int, optional
        Give only this many principal components, as [B, components]. A split fits them on its training rows. A
        sequence of events cannot be reduced.

    Examples
    --------
    >>> snap.dataset({"mean": fs.Text("news", "3D"), "items": fs.Text("tweets", bars=5, per_bar=30)})
    """

    data: str | None = None
    lookback: str = "1D"
    _: KW_ONLY
    mask: bool = False
    bars: int | None = None
    per_bar: int | None = None
    components: int | None = None

    def __post_init__(self) -> None:
        if self.data is not None:
            _require_name(self.data)
        duration(self.lookback)
        _require_components(self.components)
        if not (shape := self._sequence):
            return
        if self.components:
            raise FeaturestoreError("`components` reduces one vector a bar; give a look-back in place of `bars`.")
        whole = all(isinstance(count, int | np.integer) and count is not True and count >= 1 for count in shape)
        if not whole or shape[0] * shape[1] > LONGEST_SEQUENCE:
            raise FeaturestoreError(
                f"`bars` and `per_bar` are whole numbers from 1, whose product is at most {LONGEST_SEQUENCE:,}; "
                f"got {shape[0]!r} and {shape[1]!r}."
            )
        if self.lookback != Text.lookback:
            raise FeaturestoreError("Give a look-back for the mean of events, or `bars` for a sequence, but not both.")

    def open(self, index: BarIndex) -> Reader:
        reader = self._whole_vectors(index)
        return ReducedReader(reader, self.components) if self.components else reader

    def _whole_vectors(self, index: BarIndex) -> Reader:
        table, column = text_vectors(index.manifest, self.data)
        if not index.manifest.reaches_bars(table):
            if shape := self._sequence:
                return EventSequenceReader(index, table, column, *shape)
            return EventMeanReader(index, table, column, duration(self.lookback), mask=True)
        if self.lookback != Text.lookback or self._sequence:
            raise FeaturestoreError(
                f"A look-back, `bars` and `per_bar` are for events, and {table} has one text for each bar; omit them."
            )
        return VectorReader(index, table, column, mask=self.mask)

    @property
    def _sequence(self) -> tuple[int, int] | None:
        if self.bars is None and self.per_bar is None:
            return None
        return 1 if self.bars is None else self.bars, 30 if self.per_bar is None else self.per_bar


def input_names(names: Sequence[str], length: int, longest: int) -> tuple[str, ...]:
    """Check an input's column names and its length in bars, and give the names as a tuple."""
    if not names or length is True or not isinstance(length, int | np.integer) or not 1 <= length <= longest:
        raise FeaturestoreError(
            f"An input needs at least one column, and a length from 1 to {longest:,}; got {length!r}."
        )
    listed = (names,) if isinstance(names, str) else tuple(names)
    if not all(isinstance(name, str) for name in listed):
        raise FeaturestoreError(f"An input's columns are names, such as 'close'; got {names!r}.")
    return listed


def _grain_of(index: BarIndex, name: str) -> Literal["bar"] | None:
    """Look among the vectors of events only if no vector of the bars has this name."""
    return "bar" if match_column(index.manifest.columns("bar"), name, ["vector"]) else None


def _require_name(name: object) -> None:
    if not isinstance(name, str) or not name or name.endswith("*"):
        raise FeaturestoreError(f"This input takes the name of one column or table; got {name!r}.")


def _require_components(components: int | None) -> None:
    if components is not None and not (np.issubdtype(type(components), np.integer) and components > 0):
        raise FeaturestoreError(f"`components` is a positive whole number; got {components!r}.")
