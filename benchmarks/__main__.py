"""Run the benchmarks, and print their table as Markdown."""

import argparse
import os
import sys
import tempfile
import time
import traceback
from pathlib import Path

from . import (
    accelerator,
    appending,
    building,
    data,
    encoders,
    everything,
    factors,
    formulas,
    fundamentals,
    images,
    networks,
    news,
    portfolios,
    rankers,
    reading,
    scaling,
    sequences,
    serving,
    simulated,
    texts,
)
from .harness import Bench

JOBS = {
    job.__name__: job
    for job in (
        images.charts, images.drawn_charts, images.big_charts, images.fields, images.graphs, sequences.text_sequences,
        building.build, building.first_run, building.commands,
        reading.batches, reading.windows,
        reading.asof, portfolios.backtests, portfolios.qlib_backtest, rankers.qlib_workflow,
        portfolios.qlib_rules, rankers.two_trainings, factors.factors,
        factors.factor_memory,
        formulas.alpha158, formulas.alpha101, formulas.alpha101_values,
        formulas.formulas, texts.llm, texts.embeddings, encoders.tweets, encoders.images,
        accelerator.cuda, networks.networks, news.events, everything.csv_files,
        fundamentals.companyfacts,
        serving.serving, serving.symbol_page, serving.small_reads,
        appending.append, appending.long_history, appending.nights,
        scaling.tenfold, scaling.versions, scaling.elsewhere, everything.everything,
    )
}  # fmt: skip

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(JOBS)}; all by default")
parser.add_argument("--data", type=Path, help="the folder of the files that data.py names; else bars are simulated")
parser.add_argument("--encoder", default="google-bert/bert-base-uncased")
parser.add_argument("--qlib-python", help="a Python that has pyqlib, KunQuant and pyarrow")
parser.add_argument("--feast-python", help="a Python that has feast[duckdb]")
parser.add_argument("--alpha-python", help="a Python 3.12 that has py-alpha-lib, KunQuant, pandas and pyarrow")
parser.add_argument("--alphalens-python", help="a Python that has alphalens-reloaded and pyarrow")
parser.add_argument("--arctic-python", help="a Python that has arcticdb and pyarrow")
given = parser.parse_args()

with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    os.environ |= {"FEATURESTORE_STORE": str(folder / "store"), "FEATURESTORE_CACHE": str(folder / "cache")}
    recipe = data.located(data.SP500, given.data) if given.data else {"universe": "all"}
    source = Path(recipe.get("source") or simulated.write_bars(folder / "bars.parquet", 580, 3570))
    flags = data.flags(recipe | {"source": source})
    peers = {
        name: str(Path(python).absolute())
        for name in ("qlib", "alpha", "alphalens", "arctic", "feast")
        if (python := getattr(given, f"{name}_python"))
    }
    bench = Bench(folder, given.data and given.data.resolve(), source, flags, peers, given.encoder)
    print("| Job | featurestore | Peer | Ratio | Target |\n|---|---|---|---|---|")
    failed = []
    for name in given.jobs or JOBS:
        started = time.perf_counter()
        try:
            JOBS[name](bench)
        except Exception:  # One broken peer should not cost the rest of a long run.
            traceback.print_exc()
            failed.append(name)
        print(f"{name} took {time.perf_counter() - started:.0f} s", file=sys.stderr)
sys.exit(f"These jobs failed: {', '.join(failed)}." if failed else 0)
