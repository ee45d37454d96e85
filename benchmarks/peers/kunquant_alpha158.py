"""KunQuant's Alpha158 in float64, on two threads. Its compilation and the making of its panels are not timed."""

import json
import sys
import time

import numpy as np
import pandas as pd
from KunQuant.Driver import KunCompilerConfig
from KunQuant.jit import cfake
from KunQuant.Op import Builder, Input, Output
from KunQuant.predefined.Alpha158 import AllData
from KunQuant.runner import KunRunner
from KunQuant.Stage import Function

bars = pd.read_parquet(sys.argv[1]).eval("amount = (high + low + close) / 3 * volume")
names = ["open", "high", "low", "close", "volume", "amount"]
with (builder := Builder()):
    inputs = AllData(**{name: Input(name) for name in names})
    prices = {
        "windows": [0],
        "feature": [("OPEN", inputs.open), ("HIGH", inputs.high), ("LOW", inputs.low), ("VWAP", inputs.vwap)],
    }
    alphas, labels = inputs.build({"kbar": {}, "price": prices, "rolling": {"windows": [5, 10, 20, 30, 60]}})
    for alpha, label in zip(alphas, labels, strict=True):
        Output(alpha, label)
config = KunCompilerConfig(dtype="double", input_layout="TS", output_layout="TS")
library = cfake.compileit([("alpha158", Function(builder.ops), config)], "alpha158", cfake.CppCompilerConfig())
panels = {name: bars.pivot(index="date", columns="symbol", values=name).to_numpy() for name in names}
panels = {
    name: np.ascontiguousarray(np.pad(panel, ((0, 0), (0, -panel.shape[1] % 8)), "edge"))
    for name, panel in panels.items()
}
executor, times = KunRunner.createMultiThreadExecutor(2), []
for _ in range(3):
    started = time.perf_counter()
    count = len(KunRunner.runGraph(executor, library.getModule("alpha158"), panels, 0, len(panels["close"])))
    times.append(time.perf_counter() - started)
assert count == 158
print(json.dumps({"rate": len(bars) / min(times)}))
