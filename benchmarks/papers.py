"""Run each paper's protocol on real data, and print the tables of docs/papers.md."""

import argparse
from dataclasses import dataclass, field
from pathlib import Path

import featurestore as fs
from featurestore.cli.output import ProgressBars
from featurestore.formatting import with_spreads

from . import data


@dataclass(frozen=True)
class Trial:
    """`market` picks among the published figures."""

    protocol: str
    market: str
    recipe: dict
    settings: dict = field(default_factory=dict)


TRIALS = {
    "cirgnn-djia": Trial("cirgnn", "DJIA", data.DJIA),
    "cirgnn-sse50": Trial("cirgnn", "SSE 50", data.SSE50),
    "estimate": Trial("estimate", "S&P 500", data.SP500),
    "msgformer": Trial("msgformer", "SSE Composite", data.MINUTES),
    "transformer-cnn-index": Trial("transformer-cnn", "S&P 500", data.INDEX, {"epochs": 20}),
    "transformer-cnn-stocks": Trial("transformer-cnn", "S&P 500", data.SP500 | {"top": 50, "start": "2021-01-01"}),
    "scaled-stocks": Trial("scaled", "stocks", data.SP500),
    "scaled-crypto": Trial(
        "scaled", "crypto", data.CRYPTO | {"interval": "1d"}, {"test": 0.5, "walk": "91d", "arms": ["CNN"]}
    ),
}


def run(name, trial, given):
    encoder = {"encoder": given.encoder} if trial.protocol == "transformer-cnn" else {}
    snapshot = fs.build(trial.protocol, name=name, **data.located(trial.recipe, given.data), **encoder)
    settings = {key: value for key, value in trial.settings.items() if not (given.full and key == "epochs")}
    table = fs.study(trial.protocol, snapshot, full=given.full, progress=ProgressBars(), **settings)
    others = [column for column in table if column.startswith("published") and not column.endswith(trial.market)]
    headers, rows = with_spreads(table.drop(columns=["seeds", *others]).dropna(axis=1, how="all"))
    print(f"\n### {name}\n")
    for row in (headers, ["---"] * len(headers), *rows):
        print("| " + " | ".join(row) + " |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.papers", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the files that data.py names")
    parser.add_argument("trials", nargs="*", help=f"any of {', '.join(TRIALS)}; all by default")
    parser.add_argument("--full", action="store_true", help="the papers' own epochs, on every sample")
    parser.add_argument("--encoder", default="ProsusAI/finbert")
    given = parser.parse_args()
    for name in given.trials or TRIALS:
        run(name, TRIALS[name], given)
