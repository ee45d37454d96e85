"""py-alpha-lib on a file of formulas, through its own transpiler. That and the making of its panels are not timed.

Arguments: a Parquet file of bars, the formulas, and optionally a .npz file in which to save the values.
"""

import json
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import alpha
import numpy as np
import pandas as pd
from alpha.context import ExecContext

bars = pd.read_parquet(sys.argv[1]).sort_values(["symbol", "date"])
bars = bars.rename(columns={"symbol": "securityid", "date": "tradetime", "volume": "vol"})
context = ExecContext(bars.assign(indclass=1e6 * bars.sector))
alpha.set_ctx(flags=alpha.FLAG_STRICTLY_CYCLE)
with tempfile.TemporaryDirectory() as folder:
    module = Path(folder, "alphas.py")
    module.write_bytes(subprocess.check_output([sys.executable, "-m", "alpha.lang", sys.argv[2]]))
    functions = {int(name[6:]): value for name, value in runpy.run_path(str(module)).items() if name[:6] == "alpha_"}

found, seconds = {}, {}
with np.errstate(all="ignore"):
    for number, function in [*functions.items()] * 2:
        started = time.perf_counter()
        try:
            values = function(context)
        except (TypeError, ValueError):  # It cannot rank a condition.
            continue
        seconds[number] = min(seconds.get(number, np.inf), time.perf_counter() - started)
        if sys.argv[3:]:
            found[str(number)] = values
if sys.argv[3:]:
    np.savez(sys.argv[3], **found)
print(json.dumps({"rate": len(bars) / sum(seconds.values()), "formulas": sorted(seconds)}))
