"""Writes that are whole or absent, whatever crashes."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

UNFINISHED = ".tmp"


@contextmanager
def replacing(path: Path, *, exclusive: bool = False) -> Iterator[Path]:
    """Yield a temporary name, and give its file the name `path` if the block ends well.

    With `exclusive`, an existing `path` raises FileExistsError instead of being replaced.
    """
    temporary = path.with_name(f".{uuid.uuid4().hex}{UNFINISHED}")
    try:
        yield temporary
        if exclusive:
            os.link(temporary, path)
        else:
            temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write(path: Path, data: bytes | memoryview, *, durable: bool = True, exclusive: bool = False) -> None:
    """Write a whole file. A `durable` one survives a power cut once this returns."""
    _make_folder(path.parent)
    with replacing(path, exclusive=exclusive) as temporary:
        fill(temporary, data, durable=durable)
    if durable:
        _sync_folder(path.parent)


def fill(path: Path, data: bytes | memoryview, *, durable: bool) -> None:
    with path.open("wb") as file:
        file.write(data)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
