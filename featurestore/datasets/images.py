"""Read stored images in any order, by mapping their Parquet parts into memory.

An image column is uncompressed and has one page to a row group, so each image lies in the file as a 4-byte length
and its bytes, ending where the column chunk ends. The lengths column then gives every offset.
"""

from functools import cached_property

import numpy as np
import pyarrow as pa

from featurestore.datasets.index import BarIndex
from featurestore.datasets.readers import Batch, Reader
from featurestore.datasets.scalers import Scaler
from featurestore.errors import FeaturestoreError
from featurestore.numeric.arrays import Array
from featurestore.png.decoding import ImageDecoder
from featurestore.store.manifest import Column, qualified
from featurestore.store.parts import open_part, size_column

EXAMPLES = 64


class ImageReader(Reader):
    """A reader of images. Batches hold their pixels, and tables and exports hold their files."""

    def encoded(self, rows: Array) -> list[bytes]:
        """Give some rows' images as PNG or JPEG files."""
        raise NotImplementedError


class StoredImageReader(ImageReader):
    """Reads a stored image column."""

    def __init__(self, index: BarIndex, table: str, column: Column) -> None:
        self.located, self._store, self._parts = [(table, column)], index.store, index.manifest.table(table).parts
        self._files, self._verified = [], False
        places = []
        index.store.files.require_room(index.manifest.table(table).bytes, f"the whole table {table}")
        for number, part in enumerate(self._parts):
            file = open_part(index.store, part, columns=[size_column(column.name)])
            sizes = file.read([size_column(column.name)], use_threads=False).column(0).fill_null(-4).to_numpy()
            for group in map(file.metadata.row_group, range(file.num_row_groups)):
                size, sizes = sizes[: group.num_rows], sizes[group.num_rows :]
                chunk = group.column(file.schema_arrow.names.index(column.name))
                filled = np.cumsum(size + 4)  # A null takes no room, not even for its length.
                end = chunk.data_page_offset + chunk.total_compressed_size - filled[-1:] + filled
                places.append(np.column_stack([np.full(len(end), number), end - size, end]))
            with index.store.files.open(part.path, pa.memory_map) as mapped:
                self._files.append(memoryview(mapped.read_buffer()).cast("B"))
        self._places = np.concatenate([*places, np.zeros((1, 3), np.int64)])[index.stored_rows(table)]
        self.ready = self._places[:, 2] > self._places[:, 1]

    def read(self, name: str, rows: Array, scaler: Scaler | None) -> Batch:
        try:
            return {name: self._decoder.decode(self._views(rows), self._verify)}
        except FeaturestoreError:
            self._verify()  # If the store is damaged, that is the better explanation.
            raise

    def encoded(self, rows: Array) -> list[bytes]:
        self._verify()
        return list(map(bytes, self._views(rows)))

    @cached_property
    def _decoder(self) -> ImageDecoder:
        rows = np.flatnonzero(self.ready)
        return ImageDecoder(qualified(*self.located[0]), self._views(rows[:: len(rows) // EXAMPLES + 1]))

    def _views(self, rows: Array) -> list[memoryview]:
        files = self._files
        return [files[file][start:end] for file, start, end in self._places[rows].tolist()]

    def _verify(self) -> None:
        """Check the parts against their checksums. Decoding our own PNGs needs no such pass, as each has its own."""
        if not self._verified:
            for part in self._parts:
                open_part(self._store, part)
            self._verified = True
