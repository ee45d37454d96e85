"""KunQuant's Alpha101 in float32, on two threads. Its compilation and the making of its panels are not timed.

Arguments: a Parquet file of bars, and optionally a .npz file in which to save the values.
"""

import json
import sys
import time

import numpy as np
import pandas as pd
from KunQuant.Driver import KunCompilerConfig
from KunQuant.jit import cfake
from KunQuant.Op import Builder, Input, Output
from KunQuant.predefined.Alpha101 import AllData, all_alpha
from KunQuant.runner import KunRunner
from KunQuant.Stage import Function

bars = pd.read_parquet(sys.argv[1])
names = ["open", "high", "low", "close", "volume", "vwap"]
with (builder := Builder()):
    inputs = AllData(**{name: Input(name) for name in names})
    for alpha in all_alpha:
        Output(alpha(inputs), alpha.__name__)
config = KunCompilerConfig(dtype="float", input_layout="TS", output_layout="TS")
library = cfake.compileit([("alpha101", Function(builder.ops), config)], "alpha101", cfake.CppCompilerConfig())
panels = {name: bars.pivot(index="date", columns="symbol", values=name).to_numpy(np.float32) for name in names}
symbols = panels["close"].shape[1]
panels = {
    name: np.ascontiguousarray(np.pad(panel, ((0, 0), (0, -symbols % 8)), constant_values=np.nan))
    for name, panel in panels.items()
}
executor, times = KunRunner.createMultiThreadExecutor(2), []
for _ in range(2):
    started = time.perf_counter()
    found = KunRunner.runGraph(executor, library.getModule("alpha101"), panels, 0, len(panels["close"]))
    times.append(time.perf_counter() - started)
if sys.argv[2:]:
    np.savez(sys.argv[2], **{str(int(name[5:])): panel[:, :symbols].T.ravel() for name, panel in found.items()})
print(json.dumps({"rate": len(bars) / min(times), "formulas": sorted(int(name[5:]) for name in found)}))
