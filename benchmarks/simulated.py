"""Random-walk bars of any size, for when no real file is given."""

import exchange_calendars
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq


def write_bars(path, symbols, days, minutes=False):
    calendar = exchange_calendars.get_calendar("XNYS", start="2000-01-03", end="2024-12-31")
    sessions = calendar.sessions[-days:]
    stamps = calendar.sessions_minutes(sessions[0], sessions[-1]) if minutes else sessions
    rng, writer = np.random.default_rng(0), None
    for first in range(0, symbols, 50):
        shape = min(50, symbols - first), len(stamps)
        close = rng.uniform(20, 200, (shape[0], 1)) * np.exp(
            rng.normal(0, 0.001 if minutes else 0.015, shape).cumsum(axis=1)
        )
        opened = close * np.exp(rng.normal(0, 0.005, shape))
        high, low = (
            np.maximum(opened, close) * rng.uniform(1, 1.01, shape),
            np.minimum(opened, close) / rng.uniform(1, 1.01, shape),
        )
        prices = {"open": opened, "high": high, "low": low, "close": close}
        columns = {
            "symbol": np.repeat([f"S{first + n:05}" for n in range(shape[0])], shape[1]),
            "date": stamps[np.tile(np.arange(shape[1]), shape[0])],
        }
        columns |= {name: values.round(4).ravel() for name, values in prices.items()} | {
            "volume": rng.integers(1, 10**6, close.size)
        }
        table = pa.Table.from_pandas(pd.DataFrame(columns), preserve_index=False)
        writer = writer or pq.ParquetWriter(path, table.schema)
        writer.write_table(table)
    writer.close()
    return path
