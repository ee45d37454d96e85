"""The table `NAME_inputs` of an encoder of windows: each bar's latest numbers, and their hash."""

import numpy as np
import pyarrow as pa

from featurestore.plugin import (
    Array,
    Column,
    Context,
    Feature,
    Frame,
    Options,
    Pipeline,
    Reference,
    hash_bytes,
    link_column,
)

SLICE_VALUES = 2_000_000


class Windows(Pipeline):
    """The last `length` values of a feature, oldest first, divided by the largest of them in size.

    A time-series model scales its input anyway. Dividing first takes out the unit, so a split or a corrected dividend
    changes only the windows that span it. A window is null if the listing is too young, or if it has no value at all.
    """

    name = "windows"

    def __init__(self, feature: Feature, length: int, context: Context) -> None:
        super().__init__(Options(), context)
        self.table, self.lineage = f"{context.table}_inputs", {"window": length}
        self._feature, self._length, self.tail = feature, length, length - 1
        inputs, lookback = (feature.key,), None if feature.lookback is None else feature.lookback + length - 1
        definition = f"The last {length} values of {feature.name}, divided by the largest in size"
        column = Column("window", definition, "vector", inputs=inputs, lookback=lookback, width=length)
        self.columns = [link_column("window", inputs, lookback), column]
        self.reference = Reference(self.table, column, link="window_id")

    def compute(self, frame: Frame, rows: Array) -> dict[str, pa.Array]:
        step = SLICE_VALUES // self._length + 1
        pieces = [self._windows(frame, rows[start : start + step]) for start in range(0, max(len(rows), 1), step)]
        hashes, windows = zip(*pieces, strict=True)
        return {"window_id": pa.concat_arrays(hashes), "window": pa.concat_arrays(windows)}

    def _windows(self, frame: Frame, rows: Array) -> tuple[pa.Array, pa.Array]:
        values = frame[self._feature.key][np.maximum(rows[:, None] + np.arange(1 - self._length, 1), 0)]
        known = np.isfinite(values)
        present = known.any(axis=1) & (frame.age[rows] >= self._length - 1)
        largest = np.abs(values).max(axis=1, where=known, initial=0, keepdims=True)
        scaled = np.where(known, values / np.where(largest, largest, 1), np.nan).astype(np.float32)
        hashes = [hash_bytes(window.data) if whole else None for window, whole in zip(scaled, present, strict=True)]
        offsets = np.append(0, np.cumsum(present) * self._length).astype(np.int32)
        numbers = pa.array(scaled[present].ravel(), from_pandas=True)
        return pa.array(hashes, pa.string()), pa.ListArray.from_arrays(offsets, numbers, mask=pa.array(~present))
