"""Backtests: every strategy's speed, and the CSI 300 beside Qlib's backtest, day by day."""

import sys
from functools import partial

import numpy as np
import pandas as pd

import featurestore as fs

from . import data
from .harness import best

INDEX = "000300.SH"
PORTFOLIO = {"strategy": "topk-dropout", "k": 50, "drop": 5, "fill": "next_close", "sell_cost": 0.0015}


def backtests(bench):
    scores = fs.compute({"score": "cs_rank(ref(close, 21) / close) - 0.5"}, bench.snapshot).dropna()
    for strategy in ("deciles", "top-k", "topk-dropout", "thresholds"):
        seconds = best(partial(fs.backtest, scores, bench.snapshot, strategy=strategy), 2)
        bench.add(f"Backtest, {strategy}, {len(scores):,} scores", f"{seconds:.2f} s", "", "", "")


def qlib_backtest(bench):
    """Both sides get the same bars and scores, and each reads its prices from its own files within the timing."""
    if not bench.data:
        print("skipped qlib_backtest: give --data", file=sys.stderr)
        return
    formulas = {"score": "ref(close, 21) / mean(close, 3)"}
    snapshot = fs.build(name="csi300", pipelines=[], formulas=formulas, **data.located(data.CSI300, bench.data))
    snapshot.sql("SELECT * FROM bars").to_parquet(bench.folder / "csi300.parquet")
    scores = snapshot.sql(
        "SELECT symbol, date, score FROM formulas JOIN bars USING (symbol, time, date) "
        "WHERE date BETWEEN '2016-12-30' AND '2020-07-30' AND volume > 0 AND score IS NOT NULL"
    )
    scores["score"] += np.random.default_rng(0).normal(0, 1e-6, len(scores))  # Qlib breaks ties in no fixed order.
    intervals = snapshot.sql("SELECT * FROM members").merge(scores, on="symbol")
    scores = intervals.loc[(intervals.start <= intervals.date) & ~(intervals.date >= intervals.end), list(scores)]
    scores.to_parquet(bench.folder / "scores.parquet")

    run = partial(fs.backtest, scores, benchmark=INDEX, **PORTFOLIO)
    ours = run(snapshot).curve["value"]
    theirs = bench.peer("qlib", "qlib_backtest.py", "csi300.parquet", "scores.parquet", "2017-01-03", "2020-07-31")
    if not theirs:
        return
    days = len(ours) - 1
    for job, version in (("an open version", snapshot), ("opening the version too", "csi300")):
        seconds = best(partial(run, version), 5)
        bench.compare(f"CSI 300 top 50, drop 5, in days; {job}", days / seconds, "Qlib", days / theirs["seconds"], 50)
    for rules, key in (("under the same rules", "same_rules"), ("under Qlib's published settings", "published")):
        other = pd.Series([1, *theirs[key]], ours.index)
        gap = (ours.pct_change() - other.pct_change()).abs()
        agreement = f"correlation {ours.pct_change().corr(other.pct_change()):.6f}, largest gap {gap.max():.1e}"
        ends = f"net value {ours.iloc[-1]:.6f}", f"Qlib: {other.iloc[-1]:.6f}"
        bench.add(f"Its {days} daily returns, {rules}", *ends, agreement, "")


def qlib_rules(bench):
    """What each rule in which the two backtests differ does to the scores of pyqlib's own model, in Qlib's engine."""
    if not bench.data or "qlib" not in bench.peers:
        print("skipped qlib_rules: give --data and --qlib-python", file=sys.stderr)
        return
    recipe = data.located(data.CSI300, bench.data)
    snapshot = fs.build(name="csi300_bars", pipelines=[], **recipe)
    if not (bench.folder / "qlib-scores.parquet").exists():  # The job qlib_workflow leaves them there too.
        snapshot.sql("SELECT * FROM members").to_parquet(bench.folder / "members.parquet")
        bench.peer("qlib", "qlib_workflow.py", recipe["source"], "members.parquet")
    snapshot.sql("SELECT * FROM bars").to_parquet(bench.folder / "csi300.parquet")
    scores = pd.read_parquet(bench.folder / "qlib-scores.parquet").query("date < '2020-07-31'")
    # The trees give many stocks the same score, and Qlib breaks ties in no fixed order.
    noises = [np.random.default_rng(seed).normal(0, 1e-9, len(scores)) for seed in range(20)]
    tables = [scores.assign(score=scores.score + noise) for noise in noises]
    tables[0].to_parquet(bench.folder / "scores.parquet")
    ours = [fs.backtest(table, snapshot, benchmark=INDEX, **PORTFOLIO) for table in tables]
    curve = ours[0].curve
    values = bench.peer("qlib", "qlib_rules.py", "csi300.parquet", "scores.parquet", "2017-01-03", "2020-07-31")
    returns = pd.DataFrame(values | {"Our engine": curve["value"]}, curve.index).pct_change()
    excess = returns.sub(curve["benchmark"].pct_change(), axis=0).dropna()
    year = ours[0].metrics["excess_return"] / excess["Our engine"].mean()
    for rule, change in excess.diff(axis=1).items():
        noise = f"standard error {change.sem() * year:.1%}, largest daily gap {change.abs().max():.1e}"
        step = (f"change {change.mean() * year:+.1%}", noise) if change.notna().any() else ("", "")
        bench.add(rule, f"excess return {excess[rule].mean() * year:.1%}", *step, "")
    spread = pd.Series([result.metrics["excess_return"] for result in ours])
    bench.add("Our engine, with ties broken in 20 ways", f"{spread.min():.1%} to {spread.max():.1%}", "", "", "")
