"""What a job works with, on a thread of this process or on a cluster's worker."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from featurestore.builder.plugins.context import Context
from featurestore.builder.plugins.features import Feature, Frame, Section
from featurestore.builder.plugins.lineage import lineage
from featurestore.builder.plugins.stages import Pipeline
from featurestore.errors import FeaturestoreError
from featurestore.market import members
from featurestore.market.raw import VALUES
from featurestore.numeric.arrays import Array
from featurestore.progress import Advance
from featurestore.store.history import changed_settings
from featurestore.store.manifest import KEYS, Manifest, Part
from featurestore.store.parts import read_bars, read_parts
from featurestore.store.versions import Store

FRAME_COLUMNS = (*KEYS, *VALUES, "price_factor", "volume_factor", "listing")
Universe = tuple[Sequence[members.MembershipInterval], Mapping[str, str]]
REMAKING = threading.Lock()


@dataclass(frozen=True)
class Tools:
    """`pipelines` are by their tables' names."""

    pipelines: Mapping[str, Pipeline]
    find: Callable[[str], Feature]


class Workshop:
    """`draft` is the version being built, with no parts yet in its pipelines' tables.

    Only it and the store travel to a worker, which makes the same pipelines from them, and proves it by their lineage.
    """

    def __init__(self, store: Store, draft: Manifest, tools: Tools | None = None) -> None:
        self.store, self.draft, self._tools = store, draft, tools
        self.advance: Advance | None = None
        self.stop = threading.Event()

    def __reduce__(self) -> tuple[Any, ...]:
        return Workshop, (self.store, self.draft)

    @cached_property
    def tools(self) -> Tools:
        with REMAKING:
            return self._tools or _remade(self.store, self.draft.to_json())

    @cached_property
    def universe(self) -> Universe:
        return members.from_table(read_parts(self.store, self.draft.table("members").parts))

    @cached_property
    def sections(self) -> list[Section]:
        """Those of all pipelines, in an order that every process agrees on."""
        crossings = [pipeline.crossing for pipeline in self.tools.pipelines.values()]
        return list(dict.fromkeys(section for crossing in crossings if crossing for section in crossing.sections))

    def frame(
        self, bars: Sequence[Part], *, across: bool, columns: Sequence[str] = FRAME_COLUMNS
    ) -> tuple[Frame, dict[Part, Array]]:
        """The bars of some parts, and where in it each part's rows are."""
        frame = load_frame(self.store, bars, self.tools.find, self.universe if across else None, columns)
        row_at = np.empty(len(frame), np.int64)
        row_at[frame.bars.pop("position")] = np.arange(len(frame))
        return frame, dict(zip(bars, np.split(row_at, np.cumsum([part.rows for part in bars[:-1]])), strict=True))


def load_frame(
    store: Store,
    bars: Sequence[Part],
    find: Callable[[str], Feature],
    universe: Universe | None = None,
    columns: Sequence[str] = FRAME_COLUMNS,
) -> Frame:
    return Frame(*read_bars(store, bars, columns), find, *(universe or ()))


@lru_cache(maxsize=2)
def _remade(store: Store, draft: str) -> Tools:
    manifest = Manifest.from_json(draft)
    if not store.files.stat(manifest.table("bars").parts[-1].path):
        raise FeaturestoreError(f"A worker cannot see {store.root}; use a folder that all machines share, or s3://.")
    context = Context.of_version(store, manifest, sent_code=True)
    pipelines = {stage.table: stage for stage in context.stages(defining=True) if isinstance(stage, Pipeline)}
    for table, pipeline in pipelines.items():
        if differing := changed_settings(manifest.table(table).lineage, lineage(pipeline, context)):
            raise FeaturestoreError(
                f"A worker would compute {table} with other {next(iter(differing))}; "
                "install the same featurestore, plug-ins and libraries on every machine."
            )
    return Tools(pipelines, context.feature)
