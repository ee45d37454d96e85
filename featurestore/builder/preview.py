"""Computing on a stored version without building one: to try a formula, or to count prompts."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from featurestore.builder.bars.blocks import period_end
from featurestore.builder.event_parts import with_links
from featurestore.builder.graph.planner import plan
from featurestore.builder.jobs.stored import Guessed, StoredColumns
from featurestore.builder.jobs.worker import FRAME_COLUMNS, WorkerContext
from featurestore.builder.plugins.context import BuildSettings, PreviousVersion
from featurestore.builder.plugins.features import Frame
from featurestore.builder.plugins.stages import Lookup, Pipeline, stored_values
from featurestore.builder.recipe import Recipe, amended, normalised
from featurestore.datasets.index import BarIndex
from featurestore.numeric.arrays import Rows, take
from featurestore.store.manifest import Manifest, by_bucket
from featurestore.store.parts import distinct, read_parts
from featurestore.store.versions import Store


class Preview:
    """A version's graph of tables, with which to compute on its bars. Nothing is written, and no model is run.

    Parameters
    ----------
    store, manifest : Store, Manifest
        The version, as a `Snapshot` has it.
    settings : mapping, optional
        Recipe keys that amend the version's own.
    frozen : bool
        Whether files, such as prompts, are read as the version recorded them.

    Attributes
    ----------
    stages : list of Stage
        The declared tables.
    context : Context
        Finds any of their columns.
    """

    def __init__(
        self, store: Store, manifest: Manifest, settings: Mapping[str, Any] | None = None, *, frozen: bool = True
    ) -> None:
        recipe = Recipe.of(amended(manifest.recipe, normalised(settings or {})))
        graph = plan(recipe, PreviousVersion(store, manifest, frozen), BuildSettings(store.cache, replay=True))
        self.stages, self.context = graph.stages, graph.context
        self._worker = WorkerContext(store, manifest, graph)
        self._stored = StoredColumns(store, manifest, manifest.table("bars").parts)

    def values(self, pipeline: Pipeline) -> Iterator[dict[str, pa.Array]]:
        """Compute a pipeline's columns for all bars, some symbols at a time."""
        for frame in self.frames(across=pipeline.scope == "date"):
            yield stored_values(pipeline, frame, np.arange(len(frame)))

    def requests(self, lookup: Lookup) -> tuple[pa.Table, int]:
        """Give the distinct keys that a lookup is asked about, with what it `needs`, and how many rows have one."""
        store, parts = self._worker.store, self._worker.draft.table(lookup.source).parts
        if lookup.key_columns:  # The version need not have this hash yet.
            rows = with_links(read_parts(store, parts, lookup.key_columns), {lookup.key: lookup.key_columns})
            rows = rows.filter(rows[lookup.key].is_valid())
            return rows.take(np.unique(rows[lookup.key].to_numpy(), return_index=True)[1]), len(rows)
        keys = read_parts(store, parts, [lookup.key])[lookup.key]
        return distinct(store, parts, lookup.key, lookup.needs), len(keys) - keys.null_count

    def frames(self, *, across: bool, since: np.datetime64 | None = None) -> Iterator[Frame]:
        """Load all bars, some symbols at a time, or all at once with their membership if `across`.

        With `since`, the stored periods that end before that date are left out.
        """
        bars = self._worker.draft.table("bars").parts
        bars = tuple(part for part in bars if since is None or period_end(part.period) > since)
        for parts in [list(bars)] if across else by_bucket(bars).values():
            yield self._worker.frame(parts, across=across)[0]

    def awaits_answers(self, names: Iterable[str]) -> bool:
        """Say whether any of these features reads a table that a capped build left incomplete."""
        tables = {table for name in names for table in self.context.feature(name).requires.tables}
        return any(map(self._stored.is_incomplete, tables))

    def bars(self, index: BarIndex) -> Rows:
        """Read all bars, in the order of `snapshot.index`."""
        keys = {"symbol": index.symbol, "time": index.time, "date": index.date, "position": index.position}
        return keys | index.all_bars(FRAME_COLUMNS[3:])

    def frame(self, index: BarIndex, bars: Rows, rows: slice = slice(None), guess: bool | None = None) -> Frame:
        """Make a frame of some whole symbols' rows of `bars()`. With `guess`, each awaited number is high or low."""
        return Frame(
            index.symbols,
            take(bars, rows),
            self.context.feature,
            *index.membership,
            self._stored if guess is None else Guessed(self._stored, guess),
            self._worker.schedule,
        )
