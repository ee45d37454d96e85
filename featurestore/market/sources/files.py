"""Bars from files and DataFrames: a long or wide table, one file for each symbol or period, or a Qlib folder."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from featurestore.errors import FeaturestoreError, some
from featurestore.market.raw import Layout, RawBars, SkippedFile
from featurestore.market.reading import file_names
from featurestore.market.reading.bar_pieces import bar_pieces
from featurestore.market.reading.bars import Origin, read_bars
from featurestore.market.reading.bulk import read_plain
from featurestore.market.reading.cells import Cells
from featurestore.market.reading.closes import MaybeSeries
from featurestore.market.reading.columns import ColumnRules
from featurestore.market.reading.errors import EMPTY, UNKNOWN_FORMAT, AmbiguousValue, BadCell, NoData, no_rows
from featurestore.market.reading.formats import PieceSize, frame_cells, read_cells
from featurestore.market.reading.inputs import InputFile, input_files, refusing_damage
from featurestore.market.reading.layouts import Hints, Settled
from featurestore.market.reading.qlib import find_qlib_folders, read_qlib
from featurestore.market.reading.symbols import two_spellings
from featurestore.market.reading.tables import FRAME_NAME
from featurestore.market.sources.paths import is_table
from featurestore.progress import SILENT, Progress

__all__ = ["Hints", "read_files", "read_frame"]

GROUP = 100
PIECE = PieceSize(rows=1_250_000, bytes=32 << 20)


def nothing_settled(key: str) -> Layout | None:
    """The `settled` of a source that has never been read."""
    return None


def read_frame(frame: pd.DataFrame, hints: Hints, saved: np.datetime64, settled: Settled = nothing_settled) -> RawBars:
    """Read the bars in a DataFrame, in long form or as yfinance's `download` gives them.

    Parameters
    ----------
    frame : pandas.DataFrame
    hints : Hints
    saved : numpy.datetime64
        When the rows were obtained, in UTC.
    settled : callable, optional
        Gives the stored `Layout` for a key, or None.

    Returns
    -------
    RawBars
    """
    origin = Origin((FRAME_NAME,), np.array([saved], "M8[us]"))
    with refusing_damage(FRAME_NAME):
        return read_bars(frame_cells(frame), origin, hints, settled)[0]


def read_files(
    paths: Sequence[Path], hints: Hints, settled: Settled = nothing_settled, progress: Progress = SILENT
) -> Iterator[RawBars | SkippedFile]:
    """Read the bars in some files.

    Parameters
    ----------
    paths : sequence of pathlib.Path
        As `source_files` lists them.
    hints : Hints
    settled : callable, optional
        Gives the stored `Layout` for a key, or None. Its columns, date order and decimal mark are reused, and a file
        that contradicts them is refused.
    progress : Progress, optional

    Yields
    ------
    RawBars or SkippedFile
        In the order of `paths`, except that a file whose date order or decimal mark is ambiguous waits until the
        others have been read. The last piece of each layout knows all that the files showed. An empty or unrelated
        file is skipped, unless no file has bars.

    Examples
    --------
    >>> from featurestore.market.sources.paths import source_files
    >>> [bars.files for bars in read_files(source_files("sample"), Hints())]
    [('stocks.csv.gz',)]
    """
    qlib_folders, paths = find_qlib_folders(paths)
    for folder in qlib_folders:
        yield from read_qlib(folder, settled)
    # A lone file, or a pattern such as *.dat, is read whatever its suffix.
    by_suffix = bool(qlib_folders) or any(map(is_table, paths))
    yield from (SkippedFile(path.name, UNKNOWN_FORMAT) for path in paths if by_suffix and not is_table(path))
    paths = [path for path in paths if not by_suffix or is_table(path)]
    reader = _Reader(hints, settled, len(paths) == 1, has_bars=bool(qlib_folders))
    with progress.stage("read", len(paths)) as advance:
        for group in (paths[start : start + GROUP] for start in range(0, len(paths), GROUP)):
            if bars := reader.read_together(group):
                yield bars
                advance(len(group))
                continue
            for path in group:
                yield from reader.read_path(path)
                advance(1)
    yield from reader.finish()


@dataclass
class _Reader:
    """One pass over a source's files, with what its earlier files have shown.

    `ambiguous` has the files that wait for another to show how they are read, each with whether it is the source's
    only one. `pieces_read` has the number of rows in each finished piece of a file that is being read or waits.
    """

    hints: Hints
    settled: Settled
    is_lone: bool
    has_bars: bool = False
    layouts: dict[str, Layout] = field(default_factory=dict)
    ambiguous: dict[InputFile, bool] = field(default_factory=dict)
    pieces_read: dict[InputFile, dict[int, int]] = field(default_factory=dict)
    unnamed: dict[InputFile, MaybeSeries] = field(default_factory=dict)
    skipped: dict[str, NoData] = field(default_factory=dict)
    spellings: dict[str, dict[str, tuple[np.datetime64, np.datetime64]]] = field(default_factory=dict)

    def read_together(self, paths: Sequence[Path]) -> RawBars | None:
        """Read small, plain files as one table. None if they are not, or if one has a fault that must be named."""
        if (
            len(paths) < 2
            or replace(self.hints, symbol=None, kept={}) != Hints()
            or any(map(file_names.partitions, paths))
        ):
            return None
        try:
            with refusing_damage(paths[0].name):
                if (plain := read_plain(paths)) is None:
                    return None
                files = list(map(InputFile, paths))
                names, saved = tuple(path.name for path in paths), np.array([file.saved for file in files])
                return self._read(plain[0], Origin(names, saved, tuple(paths), plain[1], False, may_guess=False))
        except FeaturestoreError:
            return None

    def read_path(self, path: Path) -> Iterator[RawBars | SkippedFile]:
        """Read a file, or each file of an archive."""
        try:
            files = input_files(path)
        except NoData as error:
            yield self._skip(path.name, error)
            return
        tables = [file for file in files if not file.member or is_table(file.location)] or files
        yield from (SkippedFile(file.name, UNKNOWN_FORMAT) for file in files if file not in tables)
        for file in tables:
            try:
                yield from self._read_file(file, self.is_lone and len(tables) == 1)
            except MaybeSeries as error:
                self.unnamed[file] = error
            except NoData as error:
                yield self._skip(file.name, error)
            except AmbiguousValue:
                self.ambiguous[file] = self.is_lone and len(tables) == 1

    def finish(self) -> Iterator[RawBars | SkippedFile]:
        """Read the files that had to wait, and refuse a source in which no file has bars."""
        for file, is_lone in self.ambiguous.items():
            yield from self._read_file(file, is_lone, may_guess=True)
        only_series = not self.has_bars
        for file, doubt in self.unnamed.items():
            yield from (
                self._read_file(file, is_lone=False, may_guess=True) if only_series else [self._skip(file.name, doubt)]
            )
        if not self.has_bars:
            # A file with rows says more about what is wrong than an empty one.
            error = min(self.skipped.values(), key=lambda error: error.reason == EMPTY, default=no_rows("The source"))
            others = [name for name in self.skipped if self.skipped[name] is not error]
            raise FeaturestoreError(f"{error} Nor are there bars in {some(others, 3)}." if others else str(error))

    def _skip(self, name: str, error: NoData) -> SkippedFile:
        self.skipped[name] = error
        return SkippedFile(name, error.reason)

    def _read_file(self, file: InputFile, is_lone: bool, may_guess: bool = False) -> Iterator[RawBars]:
        """Read a file's pieces. One that is ambiguous is passed over, since a later one may show how it is read."""
        rules, finished = ColumnRules.parse("bars", self.hints.columns), self.pieces_read.setdefault(file, {})
        doubt: AmbiguousValue | None = None
        rows_before, named_by_file = 0, set[str]()
        with refusing_damage(file.name):
            origin = Origin((file.name,), np.array([file.saved]), (file.location,), None, is_lone, may_guess or is_lone)
            for number, cells in enumerate(bar_pieces(file.name, partial(read_cells, file, rules, PIECE), rules)):
                try:
                    if number not in finished:
                        finished[number] = len(bars := self._read(cells, origin))
                        named_by_file |= set() if "symbol" in bars.layout.columns else set(bars.symbols)
                        yield bars
                except BadCell as error:
                    raise BadCell(error.problem, rows_before + error.row) from None
                except AmbiguousValue as error:
                    doubt = doubt or error.with_traceback(None)
                except NoData as error:
                    if error.reason != EMPTY:
                        raise FeaturestoreError(str(error)) if finished else error from None
                rows_before += finished.get(number, len(cells.table))
        if len(named_by_file) > 1:
            raise FeaturestoreError(f"{file.name} could be {some(sorted(named_by_file))}; name it after its symbol.")
        if doubt or not finished:
            raise doubt or no_rows(file.name)
        del self.pieces_read[file]

    def _read(self, cells: Cells, origin: Origin) -> RawBars:
        bars, spellings = read_bars(cells, origin, self.hints, self._known)
        if spellings:
            self._keep_tickers_apart(bars, spellings)
        layout, earlier = bars.layout, self.layouts.get(bars.layout.key)
        if earlier and earlier.ends_with_newline is False:
            layout = replace(layout, ends_with_newline=False)
        self.layouts[layout.key], self.has_bars = layout, True
        return replace(bars, layout=layout)

    def _known(self, key: str) -> Layout | None:
        """Files of one layout share a date order and a decimal mark. Only earlier builds can say how they end."""
        stored = self.settled(key)
        if key not in self.layouts:
            return stored
        if stored is None:
            return replace(self.layouts[key], ends_with_newline=None)
        return replace(self.layouts[key], ends_with_newline=stored.ends_with_newline, borrowed=stored.borrowed)

    def _keep_tickers_apart(self, bars: RawBars, spellings: Sequence[str]) -> None:
        """Refuse files whose names are two spellings of one symbol, if their dates overlap."""
        starts = np.searchsorted(bars.rows["file"], np.arange(len(spellings), dtype=np.int32))
        spans = [fold.reduceat(bars.rows["stamp"], starts) for fold in (np.minimum, np.maximum)]
        for name, spelling, start, first, last in zip(bars.files, spellings, starts, *spans, strict=True):
            seen = self.spellings.setdefault(bars.symbols[bars.rows["symbol"][start]], {})
            for other, (other_first, other_last) in seen.items():
                if other != spelling and first <= other_last and other_first <= last:
                    raise two_spellings(name, other, spelling)
            earlier = seen.get(spelling, (first, last))
            seen[spelling] = min(first, earlier[0]), max(last, earlier[1])
