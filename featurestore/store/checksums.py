"""Checking the bytes of a part as they are read, so that a flipped bit is an error and never a wrong value.

A part's name is the SHA-256 of the whole file, which is too slow to check on every read. So the manifest also holds
a CRC-32 for each block of the file, and a reader checks only the blocks that it needs. Format 1 stored no such
checksums, so its parts are hashed whole.
"""

import base64
import os
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import deflate

from featurestore import disk
from featurestore.errors import damaged_part
from featurestore.hashing import hash_file
from featurestore.store.manifest import Part

BLOCK_BYTES = 1 << 17


def block_checksums(data: bytes | memoryview) -> str:
    """The value of `Part.checksums` for a file: each block's CRC-32 as four little-endian bytes, in base64."""
    return base64.b64encode(_checksums(data)).decode()


def verify_blocks(part: Part, first: int, data: bytes) -> None:
    """Raise unless `data` is exactly what the part held in some whole blocks, starting at block number `first`."""
    found = _checksums(data)
    if not data or found != _expected(part.checksums)[4 * first : 4 * first + len(found)]:
        raise damaged_part(part.path, "altered")


def verify_file(path: str, part: Part, spans: Iterable[tuple[int, int]] | None = None) -> None:
    """Raise unless a local file holds a part's bytes. A process checks each block once, until the file is touched.

    Parameters
    ----------
    path : str
        The file.
    part : Part
        Its entry in a manifest.
    spans : iterable of (int, int), optional
        The start and the end of each range of bytes that will be read. By default, the whole file.
    """
    found = os.stat(path)  # noqa: PTH116 - a Path costs more than the call
    if found.st_size != part.bytes:
        raise damaged_part(part.path, "truncated" if found.st_size < part.bytes else "altered")
    unchecked = _unchecked_blocks(path, found.st_size, found.st_ctime_ns)
    if not unchecked:
        return
    if not part.checksums:
        if hash_file(Path(path)) != part.hash:
            raise damaged_part(part.path, "altered")
        unchecked.clear()
        return
    ranges = [(0, part.bytes)] if spans is None else spans
    blocks = {block for start, end in ranges for block in range(start // BLOCK_BYTES, (end - 1) // BLOCK_BYTES + 1)}
    if wanted := sorted(blocks & unchecked):
        data, expected = disk.mapped(path), _expected(part.checksums)
        for block in wanted:
            if _checksum(data[block * BLOCK_BYTES : (block + 1) * BLOCK_BYTES]) != expected[4 * block : 4 * block + 4]:
                raise damaged_part(part.path, "altered")
        unchecked.difference_update(wanted)


def _checksums(data: bytes | memoryview) -> bytes:
    view = memoryview(data)
    return b"".join(_checksum(view[start : start + BLOCK_BYTES]) for start in range(0, len(view), BLOCK_BYTES))


def _checksum(block: memoryview) -> bytes:
    return deflate.crc32(block).to_bytes(4, "little")


@lru_cache(maxsize=64)
def _expected(checksums: str) -> bytes:
    return base64.b64decode(checksums)


@lru_cache(maxsize=16_384)
def _unchecked_blocks(path: str, size: int, changed: int) -> set[int]:
    """The set that all readers of one state of a file share, and from which they remove what they have checked."""
    return set(range(-(-size // BLOCK_BYTES)))
