"""`check leaks`: probe every table of a version.

Each pipeline is probed with its stored inputs cut where the bars are cut, and each of those inputs is probed in its
turn. A costly step depends on its input's content alone, so it is never run: it leaks exactly when its input does.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from featurestore.builder.graph.planner import Graph, plan_of_version
from featurestore.builder.jobs.runner import WORKERS
from featurestore.builder.jobs.worker import WorkerContext
from featurestore.builder.leaks.probe import Leak, Prober
from featurestore.builder.leaks.sample import sample_bars
from featurestore.errors import FeaturestoreError
from featurestore.locations import Location
from featurestore.progress import SILENT, Progress
from featurestore.store.versions import Store


@dataclass(frozen=True)
class LeakReport:
    """What was probed, and each column that leaks."""

    version: str
    symbols: int
    columns: int
    probes: int
    leaks: tuple[Leak, ...]


def check_leaks(
    at: str | None = None,
    *,
    symbols: int = 100,
    cuts: int = 5,
    seed: int = 0,
    store: Location = None,
    cache: Location = None,
    progress: Progress = SILENT,
) -> LeakReport:
    """Look for columns that read a later bar, or more earlier ones than they declare. Nothing is paid for.

    Parameters
    ----------
    at : str, optional
        `NAME`, `NAME@VERSION` or `NAME@TAG`. By default, the newest version of the only dataset.
    symbols : int
        How many symbols to sample, or 0 for all. Each calendar is in the sample.
    cuts : int
        At how many times to cut the bars. Further cuts fall early in each listing, and between markets' closes.
    seed : int
        Decides the sample and the cuts.
    store, cache : path, optional
        Where the store and the cache are.
    progress : Progress, optional
        Where to report each stage. By default, nothing is printed.

    Returns
    -------
    LeakReport

    Examples
    --------
    >>> check_leaks("demo").leaks  # doctest: +SKIP
    ()
    """
    opened = Store.open(store, cache)
    manifest = opened.resolve(at)
    graph = plan_of_version(opened, manifest)
    if edited := [path for path, code in graph.names.registry.texts.items() if manifest.files.get(path, code) != code]:
        raise FeaturestoreError(f"{edited[0]} has changed since {manifest.ref} was built; build again, then check.")
    worker = WorkerContext(opened, manifest, graph)
    prober = Prober(worker, *sample_bars(worker, symbols, seed), seed)
    plans = [(pipeline, list(prober.cuts(pipeline, cuts))) for pipeline in graph.pipelines.values()]
    with progress.stage("probes", len(plans)) as advance, ThreadPoolExecutor(WORKERS) as pool:
        found = []
        for leaks in pool.map(lambda plan: prober.probe(*plan), plans):
            found += leaks
            advance(1)
    columns = sum(len(node.reads) for node in graph.nodes.values())
    probes = 2 * max((len(masks) for _, masks in plans), default=0)
    return LeakReport(manifest.ref, len(prober.symbols), columns, probes, (*found, *_inherited(graph, found)))


def _inherited(graph: Graph, found: Sequence[Leak]) -> Iterator[Leak]:
    """Follow each look-ahead into the columns that read its stored values, through any costly steps."""
    leaking = {(leak.table, leak.column): leak for leak in found if leak.looks_ahead}
    for stage in (stage for level in graph.levels() for stage in level):
        for column, inputs in graph.nodes[stage.table].reads.items():
            if (stage.table, column) not in leaking and (causes := sorted(inputs & leaking.keys())):
                how = f"reads {'.'.join(causes[0])}, which leaks"
                leaking[stage.table, column] = replace(leaking[causes[0]], table=stage.table, column=column, how=how)
                yield leaking[stage.table, column]
