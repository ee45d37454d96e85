"""A dataset as tables: flat for pandas, nested for Arrow."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from featurestore.datasets.images import ImageReader
from featurestore.datasets.labels import STATUSES
from featurestore.datasets.readers import WindowReader
from featurestore.datasets.samples import Samples
from featurestore.numeric.arrays import Array
from featurestore.store.parts import TIME

CHUNK_BYTES = 64 << 20


def chunks(dataset: Samples) -> Iterator[Array]:
    """Yield the samples' rows in time order, in pieces whose batches are of a bounded size."""
    size = max(CHUNK_BYTES // dataset.sample_bytes(), 1)
    return (dataset.ordered[start : start + size].astype(np.intp) for start in range(0, max(len(dataset), 1), size))


def label_dates(dataset: Samples, rows: Array) -> dict[str, Array]:
    """Give some rows' `label_end`, in UTC, and their `label_status`, or nothing if there is no label."""
    outcome = dataset.loaded.outcome
    if not dataset.labelled or outcome is None:
        return {}
    end = dataset.index.step_time(rows, outcome.end[rows])
    return {"label_end": end, "label_status": np.array(STATUSES, object)[outcome.status[rows]]}


def arrow_chunks(dataset: Samples) -> Iterator[pa.Table]:
    """Yield the samples as Arrow tables of a bounded size, with each input as one nested column."""
    readers = dataset.loaded.readers
    for rows in chunks(dataset):
        columns = {"symbol": pa.array(dataset.index.names[dataset.index.symbol[rows]], pa.string())}
        columns["time"] = pa.array(dataset.index.time[rows], TIME)
        for name, reader in readers.items():
            if isinstance(reader, ImageReader):
                columns[name] = pa.array(reader.encoded(rows), pa.binary())
            else:
                columns |= {
                    key: _nested(values) for key, values in reader.read(name, rows, dataset.scalers.get(name)).items()
                }
        if dates := label_dates(dataset, rows):
            assert dataset.loaded.outcome
            columns["y"] = pa.array(dataset.loaded.outcome.value[rows])
            columns |= {
                "label_end": pa.array(dates["label_end"], TIME),
                "label_status": pa.array(dates["label_status"], pa.string()),
            }
        yield pa.table(columns)


def _nested(values: Array) -> pa.Array:
    array = pa.array(values.ravel())
    for size in values.shape[:0:-1]:
        array = pa.FixedSizeListArray.from_arrays(array, size)
    return array


def flat(dataset: Samples) -> pd.DataFrame:
    """Lay the samples out with a column for each number, indexed by symbol and time."""
    rows, index, readers = dataset.ordered.astype(np.intp), dataset.index, dataset.loaded.readers
    keys = index.keys(rows)
    windows = [name for name, reader in readers.items() if isinstance(reader, WindowReader)]
    frames = []
    for name, reader in readers.items():
        if isinstance(reader, ImageReader):
            frames.append(pd.DataFrame({name: reader.encoded(rows)}, keys))
            continue
        for key, values in reader.read(name, rows, dataset.scalers.get(name)).items():
            names: Any = (
                [f"{key}_{cell}" for cell in range(int(np.prod(values.shape[1:])))] if values.ndim > 1 else [key]
            )
            if isinstance(reader, WindowReader):
                lags = (
                    [f"_lag{lag}" if lag else "" for lag in range(reader.length - 1, -1, -1)]
                    if values.ndim == 3
                    else [""]
                )
                prefix = f"{name}_" if len(windows) > 1 else ""
                names = [f"{prefix}{column}{lag}{key[len(name) :]}" for lag in lags for column in reader.columns]
            frames.append(pd.DataFrame(values.reshape(len(rows), len(names)), keys, names, copy=False))
    if dataset.labelled and dataset.loaded.outcome:
        frames.append(pd.DataFrame({"y": dataset.loaded.outcome.value[rows]}, keys))
    return pd.concat(frames, axis=1) if frames else pd.DataFrame(index=keys)
