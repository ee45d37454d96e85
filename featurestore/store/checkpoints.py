"""A dataset's checkpoints: small tables from which the next build goes on without reading the whole history.

They only save time. One that is missing or damaged counts as none, and each build deletes those that it has outdated.
"""

from collections.abc import Collection
from dataclasses import dataclass

import deflate
import pyarrow as pa

from featurestore.store.versions import Store

CHECKSUM_BYTES = 4


@dataclass(frozen=True)
class Checkpoints:
    """The checkpoints of the dataset `name`. Each is an Arrow stream followed by its CRC-32."""

    store: Store
    name: str

    @property
    def _folder(self) -> str:
        return f"{self.store.folder(self.name)}/checkpoints"

    def existing(self) -> set[str]:
        """List the keys of the checkpoints that are stored."""
        return set(self.store.files.names(self._folder))

    def read(self, key: str) -> pa.Table | None:
        """Read a checkpoint, or give None if it is missing or damaged."""
        data = memoryview(self.store.files.read(f"{self._folder}/{key}") or b"")
        stream = data[:-CHECKSUM_BYTES]
        if not stream or _checksum(stream) != data[-CHECKSUM_BYTES:]:
            return None
        return pa.ipc.open_stream(stream, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()

    def write(self, key: str, table: pa.Table) -> None:
        """Store a checkpoint. Its key must hash everything that decides its rows."""
        sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
            writer.write_table(table)
        stream = sink.getvalue().to_pybytes()
        self.store.files.write(f"{self._folder}/{key}", stream + _checksum(stream), durable=False)

    def keep_only(self, keys: Collection[str]) -> None:
        """Delete all other checkpoints."""
        self.store.files.delete([f"{self._folder}/{key}" for key in self.existing() if key not in keys])


def _checksum(data: bytes | memoryview) -> bytes:
    return int(deflate.crc32(data)).to_bytes(CHECKSUM_BYTES, "little")
