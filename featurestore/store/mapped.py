"""Pick rows out of float32 columns without decoding the columns, by mapping their parts into memory."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import pairwise

import numpy as np
import pyarrow as pa

from featurestore.numeric.arrays import Array
from featurestore.store.manifest import Part
from featurestore.store.pages import find_pages, map_file
from featurestore.store.parts import READERS, open_verified, read_footer, read_parts
from featurestore.store.versions import Store

Decode = Callable[[Part, Sequence[str]], pa.Table]
MOST_MAPS, BLOCK_ROWS, THREADED_CELLS = 2048, 1 << 14, 1 << 20


class FloatReader:
    """Reads the float32 columns of a store's parts. The parts that it has used stay mapped for as long as it lives."""

    def __init__(self, store: Store) -> None:
        self.store = store
        # A repair puts a new file at the same path, so the inode is in the key. A bucket's copies must stay free to go.
        self._map = lru_cache(0 if store.files.remote else MOST_MAPS)(lambda path, inode: map_file(path))

    def columns(self, part: Part) -> frozenset[str]:
        """Name the columns of a part that hold float32 numbers."""
        return open_verified(self.store, part, (), lambda path: _float_columns(path, part))

    def take(self, parts: Sequence[Part], names: Sequence[str], rows: Array, decode: Decode | None = None) -> Array:
        """Read some float32 columns of a table at some rows. Only the parts that hold those rows are opened.

        Parameters
        ----------
        parts : sequence of Part
            All of the table's parts.
        names : sequence of str
            Some of its float32 `columns`.
        rows : ndarray of shape (n,)
            Rows in any order, counted through the parts. A negative row gives NaN.
        decode : callable, optional
            Reads whole columns of a part, where they cannot be mapped. By default, `read_parts` does.

        Returns
        -------
        ndarray of shape (len(names), n)
            The values, with NaN for null.
        """
        order = None if (rows[1:] >= rows[:-1]).all() else np.argsort(rows)
        ascending, wanted = rows if order is None else rows[order], tuple(names)
        offsets = np.cumsum([0, *(part.rows for part in parts)])
        cuts = ascending.searchsorted(offsets).tolist()
        out = np.empty((len(wanted), len(rows)), np.float32)
        out[:, : cuts[0]] = np.nan

        def fill(number: int) -> None:
            part, span = parts[number], slice(cuts[number], cuts[number + 1])
            inside = ascending[span] - offsets[number]
            if others := self._fill_mapped(part, wanted, inside, out[:, span]):
                asked = list(dict.fromkeys(wanted[at] for at in others))
                whole = decode(part, asked) if decode else read_parts(self.store, [part], asked)
                (batch,) = whole.take(inside).select([wanted[at] for at in others]).combine_chunks().to_batches()
                out[others, span] = batch.to_tensor(null_to_nan=True, row_major=False).to_numpy().T

        def restore_order(columns: Array) -> None:
            for values in columns:
                values[:] = values.take(back, mode="clip")

        needed, files = np.flatnonzero(np.diff(cuts)).tolist(), self.store.files
        with ThreadPoolExecutor(READERS) as pool:
            each = pool.map if out.size >= THREADED_CELLS else map
            list(files.map(fill, needed) if files.remote else each(fill, needed))
            if order is not None:
                back = np.empty_like(order)
                back[order] = np.arange(len(order))
                list(each(restore_order, np.array_split(out, READERS)))
        return out

    def _fill_mapped(self, part: Part, names: tuple[str, ...], rows: Array, out: Array) -> list[int]:
        """Fill `out` with a part's values at ascending rows. Gives the positions of the names that are not mapped."""
        file, (edges, groups, others) = open_verified(
            self.store,
            part,
            names,
            lambda path: (self._map(path, os.stat(path).st_ino), find_pages(path, part, names)),  # noqa: PTH116
        )
        for first, group, (low, high) in zip(edges, groups, pairwise(rows.searchsorted(edges).tolist()), strict=False):
            for start in range(low, high, BLOCK_ROWS):
                stop = min(start + BLOCK_ROWS, high)
                group.fill(file, rows[start:stop] - first, out[:, start:stop])
        return others


@lru_cache(maxsize=1024)
def _float_columns(path: str, part: Part) -> frozenset[str]:
    schema = read_footer(path, part).schema.to_arrow_schema()
    return frozenset(field.name for field in schema if field.type == pa.float32())
