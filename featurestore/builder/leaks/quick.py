"""The quick probe that a build gives new or changed plug-in code, before anything is computed with it."""

from collections.abc import Sequence

import numpy as np

from featurestore.builder.jobs.resuming import declared_tail
from featurestore.builder.jobs.worker import WorkerContext
from featurestore.builder.leaks.probe import Prober
from featurestore.builder.leaks.resumed import changed_by_resuming
from featurestore.builder.leaks.sample import sample_bars
from featurestore.errors import FeaturestoreError, some
from featurestore.hashing import hash_values
from featurestore.numeric.arrays import take
from featurestore.progress import Progress
from featurestore.store.task_cache import TaskCache

SYMBOLS, CUTS, MAX_ROWS = 4, 3, 20_000


def quick_probe(worker: WorkerContext, task_cache: TaskCache, tables: Sequence[str], progress: Progress) -> None:
    """Refuse a look-ahead or a false `tail` in those of these tables that run plug-in code which has not yet passed.

    A pass holds for one dataset until its bars have doubled, since a short history hides a leak behind its warm-up.
    """
    draft = worker.draft
    keys: dict[str, str] = {}
    for table in tables:
        if "plug-ins" in (lineage := draft.table(table).lineage):
            key = hash_values("leak probe", draft.name, lineage["identity"], draft.table("bars").rows.bit_length())
            keys |= {table: key} if task_cache.recall(key) is None else {}
    if not keys:
        return
    with progress.stage("leak probe"):
        symbols, bars = sample_bars(worker, SYMBOLS, seed=0)
        recent = bars["time"] >= np.sort(bars["time"])[-MAX_ROWS:][0]
        prober = Prober(worker, symbols, take(bars, recent), exact=False)
        for table, key in keys.items():
            pipeline = worker.graph.pipelines[table]
            leaks = prober.probe(pipeline, list(prober.cuts(pipeline, CUTS)))
            if ahead := [leak for leak in leaks if leak.looks_ahead]:
                first, others = ahead[0], [leak.column for leak in ahead[1:]]
                raise FeaturestoreError(
                    f"{table}.{first.column} leaks the future: its value for {first.symbol} on {first.date} "
                    f"{first.how}{f'; so do {some(others, 12)}' if others else ''}. No version was made. "
                    "Mend the plug-in so that it reads no later row."
                )
            tail = declared_tail(worker, table) if pipeline.scope == "symbol" else 0
            if tail and (changed := changed_by_resuming(prober, pipeline, tail)):
                raise FeaturestoreError(
                    f"{table}.{changed[0]} reads more earlier rows than its plug-in declares, so an update would "
                    "differ from a rebuild. No version was made. Raise its `tail` or `lookback`, or set that to None."
                )
            for leak in leaks:
                progress.say(f"{table}.{leak.column} {leak.how}; raise its `lookback`.")
            task_cache.record(key)
