"""Run each paper's study on real data and its positive control on planted data, and print docs/papers.md's tables."""

import argparse
import tempfile
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import featurestore as fs
from featurestore.cli.output import ProgressBars
from featurestore.formatting import with_spreads

from . import data, planted
from .harness import llm_server


@dataclass(frozen=True)
class Trial:
    """A shipped study on one market, which is a recipe of real files or a function from `planted`.

    `published` picks among the published figures. `quick` holds settings that `--full` leaves out.
    """

    protocol: str
    market: dict | Callable
    published: str | None = None
    settings: dict = field(default_factory=dict)
    quick: dict = field(default_factory=dict)


# One symbol has six batches an epoch, so it needs many epochs.
INDEX_EPOCHS = {"epochs": 200, "patience": 200}
INDEX = {"symbols": 1, "start": "2021-06-01", "days": 660, "strength": 1}
STOCKS = {"symbols": 60, "start": "2021-06-01", "days": 660, "strength": 0.7}
WEAK_CANDLES = partial(planted.candles, symbols=100, start="2010-01-04", days=3000, strength=0.3)
CHART, TEXT = ({"arms": [arm, "Linear Transformer"]} for arm in ("No text", "No chart"))

TRIALS = {
    "cirgnn-djia": Trial("cirgnn", data.DJIA, "DJIA"),
    "cirgnn-sse50": Trial("cirgnn", data.SSE50, "SSE 50"),
    "estimate": Trial("estimate", data.SP500, "S&P 500"),
    "msgformer": Trial("msgformer", data.MINUTES, "SSE Composite"),
    "transformer-cnn-index": Trial("transformer-cnn", data.INDEX, "S&P 500", quick=INDEX_EPOCHS),
    "transformer-cnn-stocks": Trial("transformer-cnn", data.SP500 | {"top": 50, "start": "2021-01-01"}),
    "scaled-stocks": Trial("scaled", data.SP500, "stocks"),
    "scaled-crypto": Trial(
        "scaled",
        data.CRYPTO | {"interval": "1d"},
        "crypto",
        {"test": 0.5, "walk": "91d", "arms": ["Trees, scaled", "CNN"]},
    ),
    "jkx-cnn": Trial("jkx-cnn", data.SP500, "largest 500"),
    "control-graph": Trial("cirgnn", planted.similar_graphs, settings={"arms": ["CIRGNN", "1: correlations"]}),
    "control-peers": Trial(
        "estimate",
        planted.peers,
        settings={"arms": ["ESTIMATE", "EST-1: no hypergraph", "EST-3: sectors only"], "end": "2017-06-12"},
    ),
    "control-period": Trial(
        "msgformer", planted.periods, settings={"arms": ["MSGformer", "Scales by share", "No scale blocks"]}
    ),
    "control-chart-index": Trial("transformer-cnn", partial(planted.candles, **INDEX), None, CHART, INDEX_EPOCHS),
    "control-text-index": Trial("transformer-cnn", partial(planted.commentary, **INDEX), None, TEXT, INDEX_EPOCHS),
    "control-chart-stocks": Trial("transformer-cnn", partial(planted.candles, **STOCKS), settings=CHART),
    "control-text-stocks": Trial("transformer-cnn", partial(planted.commentary, **STOCKS), settings=TEXT),
    "control-scaled": Trial("scaled", WEAK_CANDLES, settings={"arms": ["Trees, scaled", "CNN"], "test": 0.08}),
    "control-image": Trial("jkx-cnn", WEAK_CANDLES, settings={"test": 0.3}),
}


def build(name, folder, encoder):
    """Build a trial's dataset. A planted commentary comes from the tests' LLM server, which echoes its prompt."""
    trial = TRIALS[name]
    with tempfile.TemporaryDirectory() as scratch:
        recipe = trial.market(Path(scratch)) if callable(trial.market) else data.located(trial.market, folder)
        if trial.protocol == "transformer-cnn":
            recipe |= {"pipelines": "indicators,charts"} if trial.settings is CHART else {"encoder": encoder}
        with llm_server(0) if "prompt" in recipe else nullcontext() as url:
            llm = {"llm": "echo", "llm_url": url, "max_calls": 2, "analyses": {"reveal": True}} if url else {}
            return fs.build(trial.protocol, name=name, **recipe, **llm)


def run(name, given):
    trial, snapshot = TRIALS[name], build(name, given.data, given.encoder)
    settings = trial.settings | ({} if given.full else trial.quick) | {"repeats": given.repeats, "jobs": given.jobs}
    settings |= {"arms": given.arm} if given.arm else {}
    table = fs.study(trial.protocol, snapshot, full=given.full, progress=ProgressBars(), **settings)
    others = [
        column for column in table if column.startswith("published") and not column.endswith(f", {trial.published}")
    ]
    headers, rows = with_spreads(table.drop(columns=["seeds", *others]).dropna(axis=1, how="all"))
    print(f"\n### {name}\n")
    for row in (headers, ["---"] * len(headers), *rows):
        print("| " + " | ".join(row) + " |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.papers", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the files that data.py names; the controls read none")
    parser.add_argument("trials", nargs="*", help=f"any of {', '.join(TRIALS)}; all by default")
    parser.add_argument("--full", action="store_true", help="the papers' own epochs and repeats, on every sample")
    parser.add_argument("--arm", action="append", help="run only this arm; it may be given several times")
    parser.add_argument("--repeats", type=int, help="how many seeds; by default, the study's own number")
    parser.add_argument("--jobs", type=int, default=1, help="how many fits to make side by side")
    parser.add_argument("--encoder", default="ProsusAI/finbert")
    given = parser.parse_args()
    for name in set(given.trials) - TRIALS.keys():
        parser.error(f"there is no trial {name}")
    for name in given.trials or TRIALS:
        run(name, given)
