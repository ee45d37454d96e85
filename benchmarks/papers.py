"""Run each paper's protocol on real data, and print the tables of docs/papers.md."""

import argparse
from dataclasses import dataclass, field
from pathlib import Path

import featurestore as fs
from featurestore.cli.output import Bars
from featurestore.wording import with_spreads

SP500 = {"source": "us/sp500_2010_2024.parquet", "members": "members/sp500_ticker_start_end.csv"}


@dataclass(frozen=True)
class Trial:
    """`market` picks among the published figures. `files` are relative to the data's folder."""

    protocol: str
    market: str
    files: dict
    recipe: dict
    settings: dict = field(default_factory=dict)


TRIALS = {
    "cirgnn-djia": Trial(
        "cirgnn", "DJIA", {"source": "us/djia_2010_2024.parquet", "members": "members/dow30.csv"}, {"universe": "djia"}
    ),
    "cirgnn-sse50": Trial(
        "cirgnn",
        "SSE 50",
        {"source": "cn/sse50_qfq_2010_2023.parquet", "members": "members/sse50_2010_2021.csv"},
        {"universe": "sse50"},
    ),
    "estimate": Trial("estimate", "S&P 500", SP500 | {"sectors": "members/sp500_sectors.csv"}, {"universe": "sp500"}),
    "msgformer": Trial(
        "msgformer",
        "SSE Composite",
        {"source": "cn/sse_composite_1min_2015_2019.parquet"},
        {"universe": "all", "calendar": "XSHG"},
    ),
    "transformer-cnn-index": Trial(
        "transformer-cnn", "S&P 500", {"source": "us/GSPC.csv"}, {"universe": "all"}, {"epochs": 20}
    ),
    "transformer-cnn-stocks": Trial(
        "transformer-cnn", "S&P 500", SP500, {"universe": "sp500", "top": 50, "start": "2021-01-01"}
    ),
    "scaled-stocks": Trial("scaled", "stocks", SP500, {"universe": "sp500"}),
    "scaled-crypto": Trial(
        "scaled",
        "crypto",
        {"source": "crypto/binance_1h_2023_2024.parquet"},
        {"universe": "all", "calendar": "24/7", "interval": "1d", "stamp": "start"},
        {"test": 0.5, "walk": "91d", "arms": ["CNN"]},
    ),
}


def run(name, trial, given):
    files = {key: str(given.data / path) for key, path in trial.files.items()}
    encoder = {"encoder": given.encoder} if trial.protocol == "transformer-cnn" else {}
    snapshot = fs.build(trial.protocol, name=name, **files, **trial.recipe, **encoder)
    settings = {key: value for key, value in trial.settings.items() if not (given.full and key == "epochs")}
    table = fs.study(trial.protocol, snapshot, full=given.full, progress=Bars(), **settings)
    others = [column for column in table if column.startswith("published") and not column.endswith(trial.market)]
    headers, rows = with_spreads(table.drop(columns=["seeds", *others]).dropna(axis=1, how="all"))
    print(f"\n### {name}\n")
    for row in (headers, ["---"] * len(headers), *rows):
        print("| " + " | ".join(row) + " |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.papers", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the files that TRIALS names")
    parser.add_argument("trials", nargs="*", help=f"any of {', '.join(TRIALS)}; all by default")
    parser.add_argument("--full", action="store_true", help="the papers' own epochs, on every sample")
    parser.add_argument("--encoder", default="ProsusAI/finbert")
    given = parser.parse_args()
    for name in given.trials or TRIALS:
        run(name, TRIALS[name], given)
