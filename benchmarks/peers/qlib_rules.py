"""Qlib's backtest of given scores under its published rules, and then as each of our rules is added in turn."""

import json
import sys

import pandas as pd
from qlib.contrib.strategy import TopkDropoutStrategy
from qlib_backtest import (
    BOARD_LIMITS,
    ONE_SIDE,
    OUR_EXCHANGE,
    PUBLISHED_EXCHANGE,
    TOP,
    KeepsHaltedHoldings,
    OurRules,
    run,
    start,
)

signal = start(kernels=1)
bars = pd.read_parquet(sys.argv[1], columns=["date", "symbol", "volume"]).astype({"date": "M8[ns]"})
traded = signal[signal.index.isin(bars[bars.volume > 0].set_index(["date", "symbol"]).index)]
steps = {
    "Qlib's published rules": (TopkDropoutStrategy(signal=signal, **TOP), PUBLISHED_EXCHANGE),
    "A halted stock has no score, and a halted holding is kept": (
        KeepsHaltedHoldings(traded, **TOP),
        PUBLISHED_EXCHANGE,
    ),
    "The board's own price limit blocks one side": (
        KeepsHaltedHoldings(traded, **TOP, **ONE_SIDE),
        PUBLISHED_EXCHANGE | BOARD_LIMITS,
    ),
    "All cash is spent, in fractional shares": (
        KeepsHaltedHoldings(traded, **TOP, **ONE_SIDE, risk_degree=1),
        OUR_EXCHANGE,
    ),
    "Only as many names are bought as were sold": (OurRules(traded, **TOP, **ONE_SIDE), OUR_EXCHANGE),
}
print(json.dumps({rule: run(strategy, **exchange) for rule, (strategy, exchange) in steps.items()}))
