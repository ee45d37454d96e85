"""Qlib's TSDataSampler, asked for whole batches, which is its fastest way."""

import json
import sys
import time

import numpy as np
import pandas as pd
from qlib.data.dataset import TSDataSampler

frame = pd.read_parquet(sys.argv[1]).reset_index()
frame = frame.assign(datetime=frame.pop("time").dt.tz_localize(None), instrument=frame.pop("symbol"))
sampler = TSDataSampler(
    frame.set_index(["datetime", "instrument"]).sort_index(), None, None, step_len=30, dtype=np.float32
)
batches = np.random.default_rng(0).permutation(len(sampler))[: 1000 * int(sys.argv[2])].reshape(1000, -1)
started = time.perf_counter()
count = sum(len(sampler[batch]) for batch in batches)
print(json.dumps({"rate": count / (time.perf_counter() - started)}))
