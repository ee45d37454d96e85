"""Random access to stored images, by mapping their Parquet parts into memory.

An image column is uncompressed and has one page to a row group, so each image lies in the file as a 4-byte length
and its bytes, ending where the column chunk ends. The lengths column then gives every offset.
"""

import numpy as np
import pyarrow as pa

from featurestore.datasets.index import BarIndex
from featurestore.numeric.arrays import Array
from featurestore.png.images import Format
from featurestore.store.parts import open_part, size_column


class MappedImages:
    def __init__(self, index: BarIndex, table: str, column: str) -> None:
        self._files, sizes, ends = [], [], []
        index.store.files.require_room(index.manifest.table(table).bytes, f"the whole table {table}")
        for part in index.manifest.table(table).parts:
            file = open_part(index.store, part)
            size = file.read([size_column(column)], use_threads=False).column(0).fill_null(0).to_numpy()
            sizes.append(size)
            for group in map(file.metadata.row_group, range(file.num_row_groups)):
                chunk = group.column(file.schema.names.index(column))
                filled = np.cumsum(size[: group.num_rows] + 4 * (size[: group.num_rows] > 0))
                ends.append(chunk.data_page_offset + chunk.total_compressed_size - filled[-1] + filled)
                size = size[group.num_rows :]
            with index.store.files.open(part.path, pa.memory_map) as mapped:
                self._files.append(memoryview(mapped.read_buffer()))
        file_of = np.repeat(np.arange(len(sizes)), np.diff(index.offsets))
        end, size = np.concatenate(ends), np.concatenate(sizes)
        self._places = np.column_stack([file_of, end - size, end])[index.position]
        self.present = size[index.position] > 0
        self._format = Format.of(self.encoded(np.array([self.present.argmax()]))[0]) if self.present.any() else None

    def encoded(self, rows: Array) -> list[bytes]:
        return [bytes(self._files[file][start:end]) for file, start, end in self._places[rows].tolist()]

    def pixels(self, rows: Array) -> Array:
        if self._format is None:
            return np.empty((0, 3, 0, 0), np.uint8)
        before, after = self._format.stream_span
        files = self._files
        return self._format.decode(
            [files[file][start:end] for file, start, end in (self._places[rows] + (0, before, -after)).tolist()]
        )
