"""Symbols that mean something to SQL, paths, HTML, spreadsheets or pandas stay text, in every command and export."""

import csv
import io
import json

import numpy as np
import pandas as pd

import featurestore as fs
from support import market

ODD = ["BRK.B", "^GSPC", "NA", "CON", "000001", "A/B", "O'NEIL", 'Q"T', "=1+1", "<B>&", "..", "NULL", "$X$", "A,B"]


def test_odd_symbols_survive(cli, home, encoder):
    bars = market(ODD, 260)
    bars.assign(symbol=bars.symbol.replace({"A/B": "a/b"})).to_csv("bars.csv", index=False)
    pd.DataFrame({"symbol": ODD, "start": "2019-01-02", "sector": "NA"}).to_csv("members.csv", index=False)
    pd.DataFrame({"symbol": ODD, "known": "2020-02-03", "eps": range(len(ODD))}).to_csv("own.csv", index=False)
    (home / "spec.toml").write_text('inputs.x = { type = "window", columns = ["close"] }')

    def run(*words):
        status, said = cli(*words)
        assert status == 0, (words, said)
        return said

    relative = "rel=close / of('^GSPC', close) + cs_rank(close)"
    run("build", "--source", "bars.csv", "--members", "members.csv", "--encoder", encoder, "--formula", relative)
    run("add", "own", "own.csv", "--known-at", "known")
    query = "SELECT DISTINCT symbol, eps FROM own_asof WHERE eps IS NOT NULL ORDER BY eps"
    assert [row["symbol"] for row in json.loads(run("sql", query, "--format", "json"))] == ODD
    cells = [row[0] for row in csv.reader(io.StringIO(run("sql", query, "--format", "csv")))]
    assert cells[1:] == [f"'{symbol}" if symbol[0] == "=" else symbol for symbol in ODD]
    events = pd.DataFrame({"symbol": ODD, "time": "2020-06-01"})
    assert fs.load().asof(events, ["eps"]).eps.tolist() == list(range(len(ODD)))
    for symbol in ("A/B", "..", "$X$", "CON"):
        run("show", symbol, "2020-06-01")
    assert [path.stem.partition("-")[0] for path in sorted(home.glob("*.png"))] == ["", "A_B", "CON", "_X_"]
    for words in (["check", "data"], ["check", "leaks"], ["info"], ["diff", "members@1", "members@2"], ["report"]):
        run(*words)
    assert "<B>&" not in (home / "report.html").read_text()

    for layout in ("parquet", "hf", "npy", "qlib"):
        run("materialize", "spec.toml", "--format", layout, "--out", layout)
    assert (
        set(pd.read_parquet("parquet/all.parquet").symbol) == set(pd.read_parquet("hf/all.parquet").symbol) == set(ODD)
    )
    assert set(np.load("npy/all/symbol.npy")) == set(ODD)
    folders = {path.name for path in (home / "qlib/features").iterdir()}
    assert len(folders) == len(ODD)
    assert {"_qlib_con", "a_b", "na", "000001"} <= folders

    run("train", "lightgbm", "--epochs", 3, "--out", "run")
    assert {row["symbol"] for row in json.loads(run("predict", "run", "--json"))} == set(ODD)
    assert f"Wrote {len(ODD)} rows to newest.parquet." in run("predict", "run", "--out", "newest.parquet")
    fs.Run.open("run").predictions.to_csv("scores.csv", index=False)
    assert run("backtest", "scores.csv") == run("backtest", "run")
    run("report", "run", "--out", "run.html")
    assert "<B>&" not in (home / "run.html").read_text()
    run("bundle", "run", "--bars")
    assert "identical" in run("reproduce", "run.zip", "--store", "other", "--out", "again")
