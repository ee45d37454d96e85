"""Every command and public call, on each data set: the second table of docs/performance.md."""

import os
import shutil
import sys
from collections import deque
from contextlib import chdir
from functools import partial

import pandas as pd
import typer

import featurestore as fs
from featurestore.cli.app import app

from . import data, formulas, images
from .harness import FAST, best, llm_server, measured
from .simulated import write_bars

SPEC = """
inputs.x = { type = "window", columns = ["close", "rsi_14"], length = 10 }
label = { type = "return", horizon = 5 }
"""
STUDY = 'quick = { repeats = 1, max_samples = 20000 }\narms = { Ridge = { model = "ridge" }, VAR = { model = "var" } }'
PANDAS = "import glob, pandas; pandas.concat(pandas.read_csv(f, parse_dates=['date']) for f in glob.glob('{}/*'))"


def everything(bench):
    sets = {"demo": ["--universe", "demo"], "S&P 500" if bench.data else "simulated": bench.flags}
    if bench.data:
        real = {"SSE 50": data.SSE50, "minute": data.MINUTES, "crypto": data.CRYPTO}
        sets |= {name: data.flags(data.located(recipe, bench.data)) for name, recipe in real.items()}
    sets["3,000 CSVs"] = ["--universe", "all", "--source", small_files(bench)]
    columns = {}
    with llm_server(0) as url:
        for name, flags in sets.items():
            (folder := bench.folder / "everything").mkdir()
            with chdir(folder), bench.using(folder / "store"), bench.environment({"FEATURESTORE_RUNS": "runs"}):
                timed = _commands(bench, flags, url) | _calls()
                columns[name] = {job: f"{seconds:.{2 + (seconds < 0.1)}f}" for job, seconds in timed.items()} | _peers()
            shutil.rmtree(folder)
            print(name, columns[name], file=sys.stderr)
    print(f"\n| Seconds | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for job in columns["demo"]:
        bench.add(job, *(column[job] for column in columns.values()))


def small_files(bench):
    if not (folder := bench.folder / "csv").exists():
        folder.mkdir()
        for symbol, bars in pd.read_parquet(write_bars(bench.folder / "csv.parquet", 3000, 250)).groupby("symbol"):
            bars.drop(columns="symbol").to_csv(folder / f"{symbol}.csv", index=False)
    return folder


def csv_files(bench):
    folder = small_files(bench)
    flags = "--universe", "all", "--source", folder, "--pipelines", "", "--store", bench.folder / "csv-store"
    ours, theirs = bench.command("build", *flags)[0], measured([sys.executable, "-c", PANDAS.format(folder)])[0]
    bench.compare("3,000 small CSV files, checked and stored", 3000 / ours, "pandas, only reading", 3000 / theirs)


def _commands(bench, flags, url):
    found, ran = {}, set()

    def run(*words, note="", status=(0,)):
        command = " ".join(words[: 1 + (words[0] in ("check", "llm"))])
        found[f"`{command}`{note}"] = bench.command(*words, status=status)[0]
        ran.add(command)

    run("build", *flags, "--name", "main", "--pipelines", FAST, note=": indicators, graphs, charts")
    texts = "--pipelines", f"{FAST},analyses,embeddings", "--encoder", bench.encoder
    run("build", "--no-fetch", *texts, note=": add texts and embeddings")
    bench.command("build")
    run("build", note=": nothing to do")
    market = fs.load().manifest.market
    symbol, day = market["example"], market["last_date"]
    own = fs.load().sql("SELECT symbol, date AS known, avg(close) AS eps FROM bars WHERE day(date) = 8 GROUP BY ALL")
    own.to_csv("own.csv", index=False)
    run("add", "own", "own.csv", "--known-at", "known")
    for words in (["ls"], ["info"], ["log"], ["tag", "paper"], ["diff", "main@1", "main@3"], ["gc"], ["catalog"]):
        run(*words)
    run("sql", f"FROM indicators WHERE symbol = '{symbol}'", "--format", "csv", note=": one symbol's indicators")
    run("show", symbol, day)
    run("check", "data", status=(0, 1))
    run("check", "leaks")
    run("check", "files")
    for name, text in (("spec.toml", SPEC), ("study.toml", STUDY)):
        with open(name, "w") as file:  # noqa: PTH123
            file.write(text)
    run("materialize", "spec.toml", "--out", "export", note=": 10 x 2 windows")
    run("train", "lightgbm", "--epochs", "20", "--max-samples", "50000", "--out", "a", note=": 20 rounds, 50,000 rows")
    run("study", "study.toml", note=": two linear models")
    run("predict", "a", "--date", fs.Run.open("a").folds()[-1][1]["dates"]["test"][1])
    for words in (["backtest", "a"], ["compare", *sorted(f"runs/{n}" for n in os.listdir("runs"))]):  # noqa: PTH208
        run(*words)
    run("runs")
    run("importance", "a")
    run("check", "drift", "a", status=(0, 1))
    run("factors", "rsi_14", "macd", "close / mean(close, 20)", note=": three of them")
    run("report", "a", note=": a run")
    run("report", note=": a dataset")
    run("bundle", "a", "--bars")
    run("reproduce", "a.zip", "--store", "elsewhere", "--out", "b")
    shutil.rmtree("elsewhere")
    llm = "--llm", "gpt-6-luna", "--llm-url", url
    with bench.environment({"FEATURESTORE_CACHE": "cache"}):
        run("llm", "plan", *llm)
        run("llm", "try", *llm, "--max-calls", "5")
        asked = "--from", "main@1", "--name", "asked", "--pipelines", "analyses"
        run("build", *asked, *llm, "--max-calls", "5000", note=": ask an instant LLM")
        run("llm", "replay", "--at", "asked")
        run("llm", "retry")
        run("llm", "export", "replies.parquet")
        run("llm", "import", "replies.parquet", "--cache", "other")
    run("rename", "asked", "answered")
    run("drop", "answered", "--apply")
    root = typer.main.get_command(app)
    every = {f"{name} {sub}".strip() for name, c in root.commands.items() for sub in getattr(c, "commands", [""])}
    assert ran == every - {"serve"}, every - ran  # The server has jobs of its own.
    return found


def _calls():
    """In this process. The calls that only a command wraps take its time, less its start."""
    found, held = {}, {}

    def run(name, action):
        found[name] = best(lambda: held.update(last=action()), 1)
        return held["last"]

    snap = run("`fs.load`", partial(fs.load, "main"))
    events = run("`snap.sql`: all keys", partial(snap.sql, "SELECT symbol, time FROM bars"))
    events = events.sample(100_000, replace=True, random_state=0)
    run("`snap.asof`: 100,000 events", partial(snap.asof, events, ["rsi_14", "macd"]))
    run("`snap.read`: one symbol", partial(snap.read, [events.symbol.iloc[0]], ["close", "rsi_14"]))
    run("`snap.latest`: all symbols", partial(snap.latest, columns=["close", "rsi_14"]))
    run('`fs.compute("alpha158")`', lambda: len(fs.compute("alpha158", snap)))
    scores = run(
        "`fs.compute`: a cross-section", partial(fs.compute, {"score": "cs_demean(ref(close, 5) / close)"}, snap)
    )
    run("`fs.compute`: `weekly(rsi_14)`", partial(fs.compute, {"slow": "weekly(rsi_14)"}, snap))
    run("`fs.factors`: three of them", partial(fs.factors, ["rsi_14", "macd", "close / mean(close, 20)"], snap))
    run("`fs.evaluate`: all bars", partial(fs.evaluate, scores, snap, horizon=5))
    run("`fs.backtest`: all bars", partial(fs.backtest, scores, snap))
    window = {"x": fs.Window(["close", "rsi_14"], 30)}
    inputs = window | {"chart": fs.Chart(), "graph": fs.Graph(["close"], 30), "text": fs.Text()}
    dataset = run("`snap.dataset`: four inputs", partial(snap.dataset, inputs, fs.Return(5)))
    train, test = run("`ds.split`", partial(dataset.split, test=0.05))
    run(
        "`ds.walk_forward`: five folds",
        lambda: list(dataset.walk_forward(test=len(test.days), start=dataset.days[-5 * len(test.days)])),
    )
    run("`ds.batches`: a shuffled epoch", lambda: deque(train.batches(256, shuffle=True), 0))
    run('`ds.batches(by="date")`: the last 5%', lambda: deque(test.batches(by="date"), 0))
    run("`ds.torch`: the last 5%", lambda: deque(map((items := test.torch(256)).__getitem__, range(len(items))), 0))
    today = run("`ds.latest`", lambda: dataset.latest().to_numpy())
    row = test.rows[-1]
    run("`ds.sample`", partial(dataset.sample, snap.index.symbols[snap.index.symbol[row]], snap.index.date[row]))
    flat = snap.dataset(window, fs.Return(5))
    for method in (flat.to_numpy, flat.to_arrow, flat.to_pandas):
        run(f"`ds.{method.__name__}`: 30 x 2 windows", lambda: len(method()))  # noqa: B023 - called at once
    assert today.keys() >= inputs.keys()
    return found


def _peers():
    snap = fs.load("main")
    bars = snap.sql("SELECT * FROM adjusted_bars ORDER BY symbol, time")
    pairs = {
        "Charts, times Pillow's rate": images.chart_rates(bars[-400_000:]),
        "Graphs, times ts2vg's": images.graph_rates(bars.close.to_numpy(copy=True)),
        "30 formulas, times Polars'": formulas.unseen_rates(snap),
    }
    return {job: f"{ours / theirs:.1f}x" for job, (ours, theirs) in pairs.items()}
