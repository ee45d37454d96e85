"""The first half of a build: its graph, its bars, and a draft manifest whose computed tables have no parts yet."""

from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from featurestore.builder import identity
from featurestore.builder.bars import market_tables
from featurestore.builder.bars.ingest import Market, ingest
from featurestore.builder.bars.repair import repair_bars, sourced_parts
from featurestore.builder.bars.request import IngestRequest
from featurestore.builder.bars.series import summaries_key
from featurestore.builder.bars.stored import read_stored
from featurestore.builder.event_parts import item_links, write_static_table
from featurestore.builder.graph.lineage import lineage
from featurestore.builder.graph.planner import Graph, plan
from featurestore.builder.plugins.context import BuildSettings, PreviousVersion
from featurestore.builder.plugins.stages import GivenRows, Lookup, MarketFacts, StaticTable
from featurestore.builder.request import Request
from featurestore.errors import FeaturestoreError
from featurestore.market import renames, summaries
from featurestore.numeric import kernels
from featurestore.progress import Progress
from featurestore.store.checkpoints import Checkpoints
from featurestore.store.integrity import intact_parts
from featurestore.store.manifest import Manifest, Table, link_column
from featurestore.store.versions import Store


@dataclass(frozen=True)
class Inputs:
    """All that a build reads before it takes the lock.

    `base` is the version whose bars were kept, and `intact` has the paths of the previous version's sound parts.
    """

    graph: Graph
    market: Market
    given: dict[str, GivenRows]
    base: Manifest | None
    intact: set[str]
    file_hashes: dict[Path, str]

    @property
    def notes(self) -> list[str]:
        return [*self.market.notes, *(note for given in self.given.values() for note in given.notes)]


def read_inputs(store: Store, request: Request, downloads: Path, pool: Executor, progress: Progress) -> Inputs:
    """Plan the graph, and only then read the sources and the static tables."""
    run, hashes = request.run, identity.file_hashes(request.files())
    intact = intact_parts(store, request.base) if request.base else set()
    base = None if run.reload else request.base
    damaged = base is not None and any(part.path not in intact for part in sourced_parts(base))
    stored = None if damaged else pool.submit(read_stored, store, base, run.cache)
    previous = PreviousVersion(store, request.base, request.frozen, run.replacing)
    graph = plan(request.recipe, previous, BuildSettings(run.cache, run.allowance, progress, run.event_frames))
    hashes |= identity.file_hashes(graph.files)
    pool.submit(kernels.warm_up)
    sources = graph.names.registry.sources
    wanted = IngestRequest(request, downloads, sources, graph.requires.symbols, progress)
    if base and damaged:
        intact |= repair_bars(store, wanted, base, pool)
    market = ingest(wanted, stored.result() if stored else read_stored(store, base, run.cache))
    for table, node in graph.nodes.items():
        for symbol in node.requires.symbols - market.series.keys():
            raise FeaturestoreError(
                f"The table {table} reads {symbol}, which has no bars; give a --source that has them."
            )
        if node.requires.sectors and not market.sectors:
            raise FeaturestoreError(
                f"The table {table} works within sectors, and the dataset has none; give --sectors FILE."
            )
    given = {}
    for stage in graph.stages:
        if isinstance(stage, StaticTable):
            stage.is_unchanged = (
                previous.lineage(stage.table).get("identity") == lineage(graph, stage.table)["identity"]
            )
            given[stage.table] = stage.load(_facts(market))
    market = replace(
        market,
        problems=[*market.problems, *(problem for rows in given.values() for problem in rows.problems)],
        repeatable=market.repeatable and not any(rows.downloaded for rows in given.values()),
    )
    return Inputs(graph, market, given, base, intact, hashes)


def write_draft(store: Store, request: Request, inputs: Inputs, pool: Executor) -> Manifest:
    """Write the bars and the static tables, and describe the version that is being built."""
    graph, market, reusable = inputs.graph, inputs.market, inputs.base.table("bars").parts if inputs.base else ()
    tables = market_tables.write_market(store, market, request.recipe, reusable, pool)
    summarised = summaries.to_table(market.series.summaries)
    Checkpoints(store, request.name).write(summaries_key(tables["bars"].parts), summarised)
    market.series.clear()
    pa.default_memory_pool().release_unused()
    for stage in graph.stages:
        given, facts = inputs.given.get(stage.table), lineage(graph, stage.table)
        links = item_links(graph.stages, stage.table)
        tables[stage.table] = Table(
            (*stage.columns, *(link_column(key.removesuffix("_id"), columns) for key, columns in links.items())),
            write_static_table(store, stage.table, given.rows, links) if given else (),
            stage.keys,  # type: ignore[attr-defined]
            facts | dict(given.state) if given else facts,
            stage.source if isinstance(stage, Lookup) else None,
        )
    kept_texts = {path: text for stage in graph.stages for path, text in stage.kept_texts.items()}
    caveats = (*market_tables.caveats(market), *(caveat for stage in graph.stages for caveat in stage.caveats))
    return Manifest(
        name=request.name,
        version=request.head.version + 1 if request.head else 1,
        created="",
        origin=request.base.ref if request.base and request.base is not request.head else None,
        recipe=request.recipe.settings(),
        market=market.facts,
        files=kept_texts | graph.names.registry.texts,
        caveats=tuple(dict.fromkeys(caveats)),
        views={name: view for stage in graph.stages for name, view in stage.views.items()},
        tables=tables,
    )


def _facts(market: Market) -> MarketFacts:
    zones = {symbol: market.calendars.of(symbol).zone for symbol in market.series}
    return MarketFacts(
        zones, market.calendars.main.zone, renames.from_json(market.facts["renames"]), market.series.__getitem__
    )
