"""Training: Qlib's CSI 300 workflow beside pyqlib, and two trainings that share the machine."""

import multiprocessing
import sys
import time
import tomllib
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd

import featurestore as fs
from featurestore.locations import shipped

from . import data, simulated
from .portfolios import INDEX, PORTFOLIO

TRAININGS = {"lightgbm": {"epochs": 300, "patience": 300}, "lstm": {"epochs": 2, "max_samples": 30_000}}


def qlib_workflow(bench):
    """Ours starts from the Parquet file and an empty store. Qlib starts from its own folder, which is not timed.

    Neither side's imports are timed: ours first runs on four symbols, which also compiles its kernels.
    """
    if not bench.data:
        print("skipped qlib_workflow: give --data", file=sys.stderr)
        return
    recipe = data.located(data.CSI300, bench.data)
    few = {"source": recipe["source"], "universe": f"000001.SZ,600000.SH,600036.SH,{INDEX}"}
    _workflow(few, bench.folder / "qlib-warm-up")
    run, seconds = _workflow(recipe, bench.folder / "qlib-ours")
    snapshot, scores = run.snapshot(), {"Qlib's LightGBM, trained here": run.predictions}

    snapshot.sql("SELECT * FROM members").to_parquet(bench.folder / "members.parquet")
    if theirs := bench.peer("qlib", "qlib_workflow.py", recipe["source"], "members.parquet"):
        ours, peer = (" + ".join(f"{step:.1f}" for step in steps) + " s" for steps in (seconds, theirs["seconds"]))
        ratio = sum(theirs["seconds"]) / sum(seconds)
        verdict = "3x" if ratio >= 3 else "3x, missed"
        bench.add("CSI 300: features, LightGBM, backtest", ours, f"pyqlib: {peer}", f"{ratio:.1f}x", verdict)
        figures = f"IC {theirs['ic']:.4f}, rank IC {theirs['rank_ic']:.4f}"
        bench.add("pyqlib, by its own measures", figures, f"excess return {theirs['excess']:.1%}", "", "")
        scores["pyqlib's scores, measured here"] = pd.read_parquet(bench.folder / "qlib-scores.parquet")
    for title, table in scores.items():
        found = fs.evaluate(table, snapshot, next_close=True)
        excess = fs.backtest(table, snapshot, benchmark=INDEX, **PORTFOLIO).metrics["excess_return"]
        figures = f"IC {found['ic_next_close']:.4f}, rank IC {found['rank_ic_next_close']:.4f}"
        bench.add(title, figures, f"excess return {excess:.1%}", "", "")


def _workflow(recipe, folder):
    """Build Alpha158, train with Qlib's settings and trade. Gives the run, and the seconds of each step."""
    study = tomllib.loads((shipped("models") / "studies/qlib.toml").read_text())
    arm = {key: value for key, value in study["arms"]["Qlib's LightGBM"].items() if key not in ("model", "published")}
    clock = [time.perf_counter()]
    snapshot = fs.build(name="qlib", pipelines=["alpha158"], store=folder / "store", **recipe)
    clock.append(time.perf_counter())
    run = fs.train("lightgbm", snapshot, out=folder / "run", **study["settings"], **arm)
    clock.append(time.perf_counter())
    fs.backtest(run, snapshot, benchmark=INDEX, **PORTFOLIO)
    clock.append(time.perf_counter())
    return run, np.diff(clock)


def two_trainings(bench):
    """Each training has a process of its own, with as many threads as there are cores. Imports are not timed."""
    source = simulated.write_bars(bench.folder / "training-bars.parquet", 100, 1000)
    fs.build(name="training", universe="all", source=source, pipelines=["indicators"])
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(2, context) as pool, context.Manager() as manager:

        def at_once(count, model, settings, title):
            start = manager.Barrier(count)
            outs = [bench.folder / f"{model}-{title}-{number}" for number in range(count)]
            return max(task.result() for task in [pool.submit(_train, start, model, settings, out) for out in outs])

        for model, settings in TRAININGS.items():
            at_once(2, model, {"epochs": 1, "max_samples": 500}, "warm-up")
            one, two = at_once(1, model, settings, "alone"), at_once(2, model, settings, "together")
            bench.limit(f"Two trainings of {model} at once", two / one, 2, "times one", f"one alone: {one:.1f} s")


def _train(start, model, settings, out):
    snapshot = fs.load("training")
    start.wait()
    started = time.perf_counter()
    fs.train(model, snapshot, out=out, **settings)
    return time.perf_counter() - started
