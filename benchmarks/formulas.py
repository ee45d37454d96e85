"""Alpha158 beside Qlib and KunQuant, Alpha101 beside KunQuant and py-alpha-lib, and other formulas beside Polars."""

import sys
from functools import partial

import numpy as np
import pandas as pd
import polars as pl

import featurestore as fs

from . import data
from .harness import best

UNSEEN_ALPHAS = (
    "rank(sum(returns, {n}) / stddev(returns, {n})) - rank(delta(adv{n}, 3))",
    "ts_rank(covariance(rank(high / low), log(volume), {n}), 11)",
    "decay_linear(indneutralize(open / delay(close, 1), IndClass.sector), {n})",
    "((ts_argmin(low, {n}) < ts_argmax(high, {n})) ? rank(close / ts_max(high, {n})) : (-1 * rank(volume / adv{n})))",
    "correlation(rank(delta(vwap, {n})), ts_rank(volume, 14), {n})",
    "rank(signedpower(close / ts_min(low, {n}) - 1, 0.7) * stddev(high / low, {n}))",
    "rank(product(close / open, {n})) * sign(delta(sum(volume, {n}), 5))",
)


def alpha158(bench):
    snapshot = bench.snapshot
    rows = snapshot.manifest.table("bars").rows
    fs.materialize(
        {"inputs": {"x": {"type": "window", "columns": ["close"]}}}, snapshot, out=bench.folder / "qlib", format="qlib"
    )
    snapshot.sql("SELECT symbol, date, open, high, low, close, volume FROM adjusted_bars").to_parquet(
        bench.folder / "adjusted.parquet"
    )
    qlib = bench.peer("qlib", "qlib_alpha158.py", "qlib").get("rate")
    kunquant = bench.peer("qlib", "kunquant_alpha158.py", "adjusted.parquet").get("rate")
    ours = rows / best(lambda: fs.compute("alpha158", snapshot))
    bench.compare("Alpha158, computed", ours, "Qlib", qlib, 20)
    bench.compare("Alpha158, computed", ours, "KunQuant", kunquant, 2)
    seconds, memory = bench.command("build", "--from", "main", "--name", "alphas", "--pipelines", "alpha158")
    bench.compare("Alpha158, written to the store", rows / seconds, "Qlib, computing only", qlib, 8)
    bench.limit("That build's memory", memory, 2, "GB")


def alpha101(bench):
    """Each peer's formulas, on the same bars. The peers rank over all symbols, and we over each date's members."""
    if not bench.data or not (file := bench.data.parent / data.ALPHA101).exists():
        print(f"skipped Alpha101: it needs --data, and {data.ALPHA101} beside that folder", file=sys.stderr)
        return
    lines = dict(enumerate(file.read_text().splitlines(), 1))
    bench.command("build", *bench.flags, "--name", "capped", "--pipelines", "formulas", "--formula", "cap=close * 1e6")
    snapshot = fs.load("capped")
    bars = write_peer_bars(snapshot, bench.folder / "alpha101.parquet")
    others = dict(enumerate((text.format(n=n) for text in UNSEEN_ALPHAS for n in (6, 23, 71)), 1))
    (bench.folder / "unseen.txt").write_text("\n".join(others.values()))
    for job, texts, peer, script, arguments in (
        ("Alpha101", lines, "py-alpha-lib", "alphalib", [file]),
        ("Alpha101", lines, "KunQuant float32", "kunquant", []),
        ("Not in the paper, in its dialect", others, "py-alpha-lib", "alphalib", ["unseen.txt"]),
    ):
        if found := bench.peer("alpha", f"{script}_alpha101.py", "alpha101.parquet", *arguments):
            ours = {f"a{number}": texts[number] for number in found["formulas"]}
            seconds = best(partial(fs.compute, ours, snapshot, dialect="alpha101"))
            bench.compare(f"{job}, {len(ours)} formulas", len(bars) / seconds, peer, found["rate"], 2)


def alpha101_values(bench):
    """How many formulas agree with each peer, on 64 symbols with no gap, corporate action or change of members."""
    if not bench.data or not (file := bench.data.parent / data.ALPHA101).exists():
        return
    lines = dict(enumerate(file.read_text().splitlines(), 1))
    recipe = data.located(data.SP500, bench.data)
    bars = pd.read_parquet(recipe["source"], columns=["symbol", "date", "open", "high", "low", "close", "volume"])
    bars = (
        bars[pd.to_datetime(bars.date).dt.year.between(2016, 2019) & (bars.volume > 0)].dropna().astype({"symbol": str})
    )
    sizes = bars[bars.symbol.isin(pd.read_csv(recipe["sectors"]).iloc[:, 0])].symbol.value_counts().sort_index()
    bars = bars[bars.symbol.isin(sizes.index[sizes == sizes.max()][:64])]
    snapshot = fs.build(
        name="whole",
        source=bars,
        universe="all",
        sectors=recipe["sectors"],
        pipelines=[],
        formulas={"cap": "close * 1e6"},
    )
    write_peer_bars(snapshot, bench.folder / "whole.parquet")
    ours = fs.compute({str(number): text for number, text in lines.items()}, snapshot, dialect="alpha101")
    for peer, script, arguments in (("py-alpha-lib", "alphalib", [file]), ("KunQuant", "kunquant", [])):
        if bench.peer("alpha", f"{script}_alpha101.py", "whole.parquet", *arguments, "theirs.npz"):
            with np.load(bench.folder / "theirs.npz") as saved:
                theirs = pd.DataFrame(dict(saved), ours.index, dtype=float).replace([np.inf, -np.inf], np.nan)
            agreement = ours[list(theirs)].corrwith(theirs, method="spearman")
            differing = agreement[~(agreement > 0.99)].round(2).to_dict()
            print(f"{peer} differs on {differing}", file=sys.stderr)
            agreeing = f"{len(agreement) - len(differing)} of {len(agreement)}"
            bench.add("Alpha101 formulas with a rank correlation over 0.99", agreeing, peer, "", "")


def write_peer_bars(snapshot, file):
    """The series that Alpha101 names, as the peers' scripts read them."""
    bars = snapshot.sql("SELECT symbol::VARCHAR AS symbol, date, open, high, low, close, volume FROM adjusted_bars")
    sectors = pd.factorize(bars.symbol.map(snapshot.index.membership[1]))[0]
    bars = bars.assign(vwap=(bars.high + bars.low + bars.close) / 3, cap=bars.close * 1e6, sector=sectors + 2.0)
    bars.to_parquet(file)
    return bars


def unseen(n):
    """Ten formulas of no shipped set, in both languages."""
    opened, high, low, close, volume = map(pl.col, ("open", "high", "low", "close", "volume"))
    change, span = close / close.shift() - 1, (high - low) / close
    return {
        f"mean(close / ref(close, 1) - 1, {n}) / std(close / ref(close, 1) - 1, {n})": change.rolling_mean(n)
        / change.rolling_std(n),
        f"skew(close / ref(close, 1) - 1, {n})": change.rolling_skew(n, bias=False),
        f"med(volume, {n}) / volume": volume.rolling_median(n) / volume,
        f"close / max(close, {n}) - 1": close / close.rolling_max(n) - 1,
        f"sum(close * volume, {n}) / sum(volume, {n}) / close": (close * volume).rolling_sum(n)
        / volume.rolling_sum(n)
        / close,
        f"corr(open, volume, {n})": pl.rolling_corr(opened, volume, window_size=n),
        f"sqrt(mean(log(high / low) ** 2, {n}))": ((high / low).log() ** 2).rolling_mean(n).sqrt(),
        f"mean(where(close > open, volume, 0), {n}) / mean(volume, {n})": pl.when(close > opened)
        .then(volume)
        .otherwise(0)
        .rolling_mean(n)
        / volume.rolling_mean(n),
        f"min((high - low) / close, {n}) / max((high - low) / close, {n})": span.rolling_min(n) / span.rolling_max(n),
        f"ref(close, 3) / ref(close, {n}) - mean(open / ref(close, 1), {n})": close.shift(3) / close.shift(n)
        - (opened / close.shift()).rolling_mean(n),
    }


def unseen_rates(snapshot):
    pairs = unseen(7) | unseen(42) | unseen(189)
    bars = pl.from_pandas(snapshot.sql("SELECT * FROM adjusted_bars ORDER BY symbol, time")).with_columns(
        pl.col("symbol").rle_id()
    )
    ours = {f"f{n}": text for n, text in enumerate(pairs)}
    theirs = [expression.over("symbol").alias(name) for name, expression in zip(ours, pairs.values(), strict=True)]
    agree = np.isclose(
        fs.compute(ours, snapshot), bars.select(theirs).to_numpy(), rtol=1e-3, atol=1e-5, equal_nan=True
    ).mean()
    assert agree > 0.99, agree
    return [
        len(bars) / best(run)
        for run in (lambda: fs.compute(ours, snapshot), lambda: bars.lazy().select(theirs).collect())
    ]


def formulas(bench):
    ours, theirs = unseen_rates(bench.snapshot)
    bench.compare("30 formulas of no shipped set", ours, "Polars", theirs, 2)
