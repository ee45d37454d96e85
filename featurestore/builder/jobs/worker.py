"""What a job works with, on a thread of this process or on a cluster's worker."""

import threading
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from featurestore.builder.graph.lineage import lineage
from featurestore.builder.graph.planner import Graph, plan_of_version
from featurestore.builder.jobs.stored import StoredColumns
from featurestore.builder.plugins.features import CrossSection, Frame
from featurestore.errors import FeaturestoreError
from featurestore.market import members
from featurestore.market.raw import VALUES
from featurestore.market.schedule import BarSchedule
from featurestore.numeric.arrays import Array, Rows
from featurestore.progress import Advance
from featurestore.store.history import changed_settings
from featurestore.store.manifest import INCOMPLETE, KEYS, Manifest, Part
from featurestore.store.parts import read_bars, read_parts
from featurestore.store.versions import Store

FRAME_COLUMNS = (*KEYS, *VALUES, "price_factor", "volume_factor", "listing")
Universe = tuple[Sequence[members.MembershipInterval], Mapping[str, str]]
PLANNING = threading.Lock()


class WorkerContext:
    """A store, a version and its graph. During a build, `draft` has parts only for the tables that are finished.

    Only the store and the draft travel to a worker. It plans the same graph from them, and proves that by the lineage.
    """

    def __init__(self, store: Store, draft: Manifest, graph: Graph | None = None) -> None:
        self.store, self.draft, self._graph = store, draft, graph
        self.advance: Advance | None = None
        self.stop = threading.Event()

    def __reduce__(self) -> tuple[Any, ...]:
        return WorkerContext, (self.store, self.draft)

    @cached_property
    def graph(self) -> Graph:
        with PLANNING:
            return self._graph or _planned_again(self.store, self.draft.to_json())

    @cached_property
    def universe(self) -> Universe:
        return members.from_table(read_parts(self.store, self.draft.table("members").parts))

    @cached_property
    def schedule(self) -> BarSchedule:
        return BarSchedule(self.draft.market, lambda name: read_parts(self.store, self.draft.table(name).parts))

    @cached_property
    def sections(self) -> list[CrossSection]:
        """The cross-sections of all pipelines, in an order that every process agrees on."""
        all_needs = [pipeline.cross_sections for pipeline in self.graph.pipelines.values()]
        return list(
            dict.fromkeys(
                section for cross_sections in all_needs if cross_sections for section in cross_sections.sections
            )
        )

    def frame(
        self, bars: Sequence[Part], *, across: bool, columns: Sequence[str] = FRAME_COLUMNS
    ) -> tuple[Frame, dict[Part, Array]]:
        """Load some parts of the bars, with the membership if `across`. Also say where each part's rows are."""
        symbols, rows = read_bars(self.store, bars, columns)
        frame = self.frame_of(symbols, rows, bars, across=across)
        row_at = np.empty(len(frame), np.int64)
        row_at[rows["position"]] = np.arange(len(frame))
        return frame, rows_by_part(bars, row_at)

    def frame_of(self, symbols: list[str], rows: Rows, bars: Sequence[Part], *, across: bool) -> Frame:
        """Make a frame of rows whose `position` counts the rows of the parts `bars`."""
        membership, sectors = self.universe if across else (None, None)
        stored = StoredColumns(self.store, self.draft, bars)
        return Frame(symbols, rows, self.graph.names.feature, membership, sectors, stored, self.schedule)


def rows_by_part(parts: Sequence[Part], rows: Array) -> dict[Part, Array]:
    """Share out among some parts an array that has a value for each of their rows."""
    return dict(zip(parts, np.split(rows, np.cumsum([part.rows for part in parts[:-1]])), strict=True))


@lru_cache(maxsize=2)
def _planned_again(store: Store, draft: str) -> Graph:
    manifest = Manifest.from_json(draft)
    if not store.files.stat(manifest.table("bars").parts[-1].path):
        raise FeaturestoreError(f"A worker cannot see {store.root}; use a folder that all machines share, or s3://.")
    graph = plan_of_version(store, manifest, sent_code=True)
    for table in graph.pipelines:
        differing = changed_settings(manifest.table(table).lineage, lineage(graph, table))
        if reasons := sorted(differing.keys() - {INCOMPLETE, "identity"}):
            raise FeaturestoreError(
                f"A worker would compute {table} with other {reasons[0]}; "
                "install the same featurestore, plug-ins and libraries on every machine."
            )
    return graph
