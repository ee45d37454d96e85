"""alphalens-reloaded on one factor at three horizons: IC series, quantile returns and turnover."""

import contextlib
import json
import sys
import time

import alphalens.performance as performance
import pandas as pd
from alphalens.utils import get_clean_factor_and_forward_returns

HORIZONS = (1, 5, 21)
prices = pd.read_parquet(sys.argv[1]).astype({"date": "M8[ns]"}).pivot(index="date", columns="symbol", values="close")
factor = pd.read_parquet(sys.argv[2]).astype({"date": "M8[ns]"}).set_index(["date", "symbol"]).score.sort_index()
started = time.perf_counter()
with contextlib.redirect_stdout(sys.stderr):
    clean = get_clean_factor_and_forward_returns(factor, prices.ffill(), periods=HORIZONS, filter_zscore=None)
ic = performance.factor_information_coefficient(clean)
returns = performance.mean_return_by_quantile(clean)[0]
turnover = [
    [performance.quantile_turnover(clean.factor_quantile, quantile, horizon).mean() for quantile in range(1, 6)]
    for horizon in HORIZONS
]
seconds = time.perf_counter() - started
# We rank returns that differ only by rounding error as ties.
ic = performance.factor_information_coefficient(clean.round(dict.fromkeys(ic.columns, 13)))
found = {"rank_ic": ic.dropna().to_numpy().tolist(), "excess_return": returns.T.to_numpy().tolist()}
found["autocorrelation"] = [performance.factor_rank_autocorrelation(clean, horizon).mean() for horizon in HORIZONS]
print(json.dumps({"seconds": seconds, "turnover": turnover, **found}))
