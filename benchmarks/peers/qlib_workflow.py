"""Qlib's LightGBM and Alpha158 benchmark with its published settings: features, training, and the top-50 backtest.

Its folder is written first, as its own `dump_bin` would write it, and that is not timed.
"""

import json
import os
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import qlib
from qlib.backtest import backtest
from qlib.contrib.data.handler import Alpha158
from qlib.contrib.model.gbdt import LGBModel
from qlib.contrib.strategy import TopkDropoutStrategy
from qlib.data.dataset import DatasetH

INDEX, START, END = "000300.SH", "2010-01-01", "2020-08-01"
SEGMENTS = {"train": (START, "2014-12-31"), "valid": ("2015-01-01", "2016-12-31"), "test": ("2017-01-01", END)}
PUBLISHED = {"colsample_bytree": 0.8879, "learning_rate": 0.2, "subsample": 0.8789, "max_depth": 8, "num_leaves": 210}
PUBLISHED |= {"lambda_l1": 205.6999, "lambda_l2": 580.9768}


def write_folder(bars, members, folder):
    """Prices are adjusted, and a halt is NaN. The file has no traded value, so vwap is the typical price."""
    days = pd.DatetimeIndex(np.unique(bars.date))
    for name in ("calendars", "instruments"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    (folder / "calendars/day.txt").write_text("\n".join(days.strftime("%Y-%m-%d")))
    bars.groupby("symbol").date.agg(["min", "max"]).to_csv(folder / "instruments/all.txt", sep="\t", header=False)
    last = (members.end - pd.Timedelta(days=1)).fillna(days[-1])
    spans = members.assign(start=members.start.clip(lower=days[0]), end=last.clip(upper=days[-1]))
    spans = spans[(spans.start <= spans.end) & spans.symbol.isin(bars.symbol)]
    spans[["symbol", "start", "end"]].to_csv(folder / "instruments/csi300.txt", sep="\t", header=False, index=False)
    for symbol, own in bars[bars.volume > 0].groupby("symbol"):
        own = own.set_index("date")
        factor = own.adj_factor.fillna(1)
        fields = {name: own[name] * factor for name in ("open", "high", "low", "close")}
        fields |= {"vwap": (own.high + own.low + own.close) / 3 * factor, "volume": own.volume / factor}
        fields |= {"factor": factor, "change": fields["close"].pct_change()}
        span = days[days >= own.index[0]]
        (place := folder / "features" / symbol.lower()).mkdir(parents=True, exist_ok=True)
        for name, values in fields.items():
            np.append(len(days) - len(span), values.reindex(span)).astype("<f4").tofile(place / f"{name}.day.bin")


def main():
    warnings.filterwarnings("ignore")
    os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
    members = pd.read_parquet(sys.argv[2]).astype({"start": "M8[ns]", "end": "M8[ns]"})
    write_folder(pd.read_parquet(sys.argv[1]).astype({"date": "M8[ns]"}), members, Path("qlib-workflow"))
    qlib.init(provider_uri="qlib-workflow", kernels=2, expression_cache=None, dataset_cache=None, logging_level="ERROR")
    clock = [time.perf_counter()]
    handler = Alpha158("csi300", START, END, fit_start_time=START, fit_end_time=SEGMENTS["train"][1])
    dataset = DatasetH(handler, SEGMENTS)
    clock.append(time.perf_counter())
    model = LGBModel(loss="mse", num_threads=2, **PUBLISHED)
    model.fit(dataset, verbose_eval=0)
    scores = model.predict(dataset)
    clock.append(time.perf_counter())
    executor = {
        "class": "SimulatorExecutor",
        "module_path": "qlib.backtest.executor",
        "kwargs": {"time_per_step": "day", "generate_portfolio_metrics": True},
    }
    exchange = {"deal_price": "close", "open_cost": 0.0005, "close_cost": 0.0015, "min_cost": 5}
    strategy = TopkDropoutStrategy(signal=scores, topk=50, n_drop=5)
    found = backtest("2017-01-01", END, strategy, executor, INDEX, 1e8, exchange | {"limit_threshold": 0.095})
    report = found[0]["1day"][0]
    clock.append(time.perf_counter())

    known = pd.DataFrame({"score": scores, "label": dataset.prepare("test", "label").iloc[:, 0]}).dropna()
    daily = known.groupby("datetime")
    figures = {
        name: daily.apply(lambda rows, method=method: rows.score.corr(rows.label, method=method)).mean()
        for name, method in (("ic", "pearson"), ("rank_ic", "spearman"))
    }
    scores.rename("score").rename_axis(["date", "symbol"]).reset_index().to_parquet("qlib-scores.parquet")
    excess = (report["return"] - report["cost"] - report["bench"]).mean() * 238  # Qlib's own length of a year
    print(json.dumps(figures | {"excess": excess, "seconds": np.diff(clock).tolist()}))


if __name__ == "__main__":
    main()
