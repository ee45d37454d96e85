"""ArcticDB on LMDB, with a DataFrame for each symbol. Prints the seconds of appending each of the last days to all."""

import json
import sys
import tempfile
import time

import pandas as pd
from arcticdb import Arctic, DataError, WritePayload

rows = pd.read_parquet(sys.argv[1])
rows = rows.set_index(rows.pop("time").dt.as_unit("ns"))
days = rows.index.unique().sort_values()[-int(sys.argv[2]) :]
found = {"one by one": [], "in a batch": []}


def payloads(chosen):
    return [WritePayload(symbol, own.drop(columns="symbol")) for symbol, own in chosen.groupby("symbol")]


with tempfile.TemporaryDirectory(dir=".") as folder:
    library = Arctic(f"lmdb://{folder}").create_library("bench")
    library.write_batch(payloads(rows[rows.index < days[0]]))
    for number, day in enumerate(days):
        ready = payloads(rows[rows.index == day])
        started = time.perf_counter()
        if number % 2:
            assert not any(isinstance(result, DataError) for result in library.append_batch(ready))
        else:
            for payload in ready:
                library.append(payload.symbol, payload.data)
        found["in a batch" if number % 2 else "one by one"].append(time.perf_counter() - started)
    assert library.tail(ready[0].symbol, 1).data.index[0] == days[-1]
print(json.dumps(found))
