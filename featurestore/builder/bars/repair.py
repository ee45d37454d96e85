"""Restoring damaged parts of the bars from their sources."""

from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace

from featurestore.builder.bars import market_tables, records
from featurestore.builder.bars.ingest import ingest
from featurestore.builder.bars.records import SourceRecord
from featurestore.builder.bars.request import IngestRequest
from featurestore.builder.bars.series import BarSeries
from featurestore.builder.bars.stored import StoredState
from featurestore.builder.recipe import day
from featurestore.errors import FeaturestoreError
from featurestore.store import locks
from featurestore.store.integrity import damage
from featurestore.store.manifest import Manifest, Part
from featurestore.store.versions import Store

SOURCED = ("bars", "members", "candidates", "faults", "corrections")


def sourced_parts(manifest: Manifest) -> list[Part]:
    """The parts that a build starts from, and so cannot compute again."""
    return [part for name in SOURCED if name in manifest.tables for part in manifest.tables[name].parts]


def repair_bars(store: Store, request: IngestRequest, base: Manifest, pool: Executor) -> set[str]:
    """Load the sources afresh up to the version's last date, and return the paths of the parts that are now sound.

    A part is named by its content, so equal rows give the damaged part again, and other rows cannot replace it.
    """
    parts, build = sourced_parts(base), request.build
    if build.sources:
        recipe = build.recipe.model_copy(update={"interval": base.market["interval"]})
        run = replace(build.run, end=day(base.market["last_date"], "--end"), fetch=True)
        afresh = replace(request, build=replace(build, recipe=recipe, run=run, frozen=True))
        settled = {
            name: SourceRecord(record.added, record.options, conventions=record.conventions)
            for name, record in records.from_json(base.market).items()
        }
        with suppress(FeaturestoreError):  # A source that holds only the last days cannot give the old rows.
            market = ingest(afresh, StoredState(store, BarSeries(store, None, request.cache), records=settled))
            with locks.building(store, build.name):
                market_tables.write_market(store, market, recipe, (), pool)
    for part in parts:
        if problem := damage(store, part):
            raise FeaturestoreError(
                f"The part {part.path} is {problem}, and the source does not give the same rows again; "
                "restore it from a copy, or give --reload to load all bars afresh."
            )
    return {part.path for part in parts}
