"""ArcticDB on LMDB, with a DataFrame for each symbol. Prints each read's seconds, in two passes over the symbols."""

import json
import sys
import tempfile
import time

import pandas as pd
from arcticdb import Arctic

histories, found = pd.read_parquet(sys.argv[1]), {}
symbols = histories["symbol"].unique().tolist()
with tempfile.TemporaryDirectory(dir=".") as folder:
    library = Arctic(f"lmdb://{folder}").create_library("bench")
    for symbol, rows in histories.groupby("symbol"):
        library.write(symbol, rows.drop(columns="symbol").set_index(rows["time"].dt.as_unit("ns")).drop(columns="time"))
    # The library holds just the wanted columns, so none is named: that is ArcticDB's faster case.
    for method, read in (("latest", lambda symbol: library.tail(symbol, 1)), ("read", library.read)):
        found[method] = []
        for symbol in symbols * 2:
            started = time.perf_counter()
            frame = read(symbol).data
            found[method].append(time.perf_counter() - started)
        assert frame.iloc[-1].equals(histories.iloc[-1, 2:].astype("float32").rename(frame.index[-1]))
print(json.dumps(found))
