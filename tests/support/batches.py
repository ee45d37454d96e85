"""Identify the samples of batches, however they were read."""

import pandas as pd


def keys(batches):
    """Each sample's symbol and time. A DataLoader's times are microseconds."""
    return [
        (symbol, pd.Timestamp(time, unit="us", tz="UTC") if isinstance(time, int) else time)
        for batch in batches
        for symbol, time in zip(batch["symbol"], batch["time"].tolist(), strict=True)
    ]
