"""Writing files so that each is whole or absent, whatever crashes, and mapping them to be read."""

import errno
import mmap
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

UNFINISHED = ".tmp"
# What file systems such as exFAT, gcsfuse and Google Drive answer when asked for something that they lack.
UNSUPPORTED = {errno.EPERM, errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EMLINK, errno.EXDEV}


@contextmanager
def replacing(path: Path, *, exclusive: bool = False) -> Iterator[Path]:
    """Yield a temporary name, and rename that file to `path` if the block ends without an error.

    Parameters
    ----------
    path : Path
        The file's final name.
    exclusive : bool
        Raise FileExistsError if `path` exists, instead of replacing it. Of two such writers, exactly one succeeds.
    """
    temporary = path.with_name(f".{uuid.uuid4().hex}{UNFINISHED}")
    try:
        yield temporary
        if exclusive:
            _rename_if_absent(temporary, path)
        else:
            temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write(path: Path, data: bytes | memoryview, *, durable: bool = True, exclusive: bool = False) -> None:
    """Write a whole file, and create its folder if need be.

    Parameters
    ----------
    path : Path
        The file.
    data : bytes or memoryview
        Its content.
    durable : bool
        Return only once the file would survive a power cut.
    exclusive : bool
        Raise FileExistsError if the file exists, instead of replacing it.
    """
    _make_folder(path.parent)
    with replacing(path, exclusive=exclusive) as temporary:
        fill(temporary, data, durable=durable)
    if durable:
        _sync_folder(path.parent)


def fill(path: Path, data: bytes | memoryview, *, durable: bool) -> None:
    """Write a file in place, which is safe only under a temporary name."""
    with path.open("wb") as file:
        file.write(data)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def mapped(path: str) -> memoryview:
    """Map a file that is not empty into memory, read-only, until the last view of it is dropped."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - a Path costs more than the call
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def _rename_if_absent(temporary: Path, path: Path) -> None:
    """A hard link does this in one step. Where there are none, writers take turns under a lock on the folder."""
    if os.name != "posix":
        temporary.rename(path)  # Windows never renames over an existing file.
        return
    try:
        os.link(temporary, path)
    except OSError as error:
        if error.errno not in UNSUPPORTED:
            raise
        import fcntl

        with _opened_folder(path.parent) as folder:
            fcntl.flock(folder, fcntl.LOCK_EX)
            if os.path.lexists(path):
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(path)) from None
            temporary.rename(path)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":
        with _opened_folder(folder) as descriptor:
            try:
                os.fsync(descriptor)
            except OSError as error:
                if error.errno not in UNSUPPORTED:
                    raise


@contextmanager
def _opened_folder(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
