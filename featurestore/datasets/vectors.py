"""Read vector columns."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.datasets.index import BarIndex
from featurestore.datasets.readers import Batch, Reader
from featurestore.datasets.scalers import Scaler
from featurestore.errors import FeaturestoreError
from featurestore.numeric.arrays import Array
from featurestore.store.manifest import Column
from featurestore.store.parts import read_parts


class VectorReader(Reader):
    """Reads each bar's vector. Bars with equal inputs share one line of `vectors`."""

    def __init__(self, index: BarIndex, table: str, column: Column, *, mask: bool) -> None:
        self.located, self.mask = [(table, column)], mask
        self.vectors, line_of = read_vectors(index, table, column)
        self.line = line_of[index.stored_rows(table)]
        self.ready = (self.line >= 0) | mask

    def read(self, name: str, rows: Array, scaler: Scaler | None) -> Batch:
        lines = self.line[rows]
        return {name: self.vectors[lines]} | ({f"{name}_mask": lines >= 0} if self.mask else {})


def read_vectors(index: BarIndex, table: str, column: Column) -> tuple[Array, Array]:
    """Read a column's vectors as a matrix, and find each stored row's line in it, or -1 for a null.

    Both have one more entry, so that a row of -1 leads to a line of zeros.
    """
    stored = read_parts(index.store, index.manifest.table(table).parts, [column.name])[column.name]
    widths = pc.unique(pc.list_value_length(stored).drop_null()).to_pylist() or [column.width or 1]
    if len(widths) > 1 or not widths[0]:
        raise FeaturestoreError(
            f"{table}.{column.name} holds vectors of {min(widths)} to {max(widths)} numbers; make them all one width."
        )
    flat = [chunk.to_numpy(zero_copy_only=False) for chunk in pc.list_flatten(stored).cast(pa.float32()).chunks]
    present = stored.is_valid().to_numpy()
    lines = np.append(np.where(present, np.cumsum(present) - 1, -1), -1)
    return np.concatenate([*flat, np.zeros(widths[0], np.float32)]).reshape(-1, widths[0]), lines
