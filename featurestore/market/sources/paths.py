"""The files that a `--source` path, folder or pattern means. This module imports nothing heavy."""

import glob
import os
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import takewhile
from pathlib import Path, PurePath

from featurestore.errors import FeaturestoreError
from featurestore.locations import shipped

SAMPLE = "sample"
STORED = "stored"
STORE_MARKER = "featurestore.json"
COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst")
SUFFIXES = (
    *(".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".html", ".htm", ".json", ".jsonl", ".ndjson", ".zip"),
    *(".parquet", ".pq", ".feather", ".ftr", ".arrow", ".ipc", ".orc", ".dta"),
    *COMPRESSIONS,
)
# Formats that people do save tables in. Loading a pickle can run code, and pandas' HDF5 files hold pickles.
UNREADABLE = (".xls", ".xlsb", ".ods", ".pkl", ".pickle", ".h5", ".hdf", ".hdf5", ".tar", ".tgz", ".7z", ".rar")
# What Spark, macOS and Windows leave beside data.
BOOKKEEPING = ("_SUCCESS", "_metadata", "_common_metadata", "_temporary", "__MACOSX", "Thumbs.db", "desktop.ini")


def is_path(source: str) -> bool:
    """Whether a source is a path. A recipe holds paths in absolute form, and any other source is a name."""
    return source == SAMPLE or Path(source).is_absolute()


def is_table(path: PurePath) -> bool:
    """Whether a file's suffix names a format that can be read."""
    return path.suffix.lower() in SUFFIXES


def is_hidden(name: str) -> bool:
    """Whether a file or folder is a program's own, such as ``.git`` or the lock file of an open workbook."""
    return name.startswith((".", "~$")) or name in BOOKKEEPING


def source_files(source: str, excluded: Iterable[Path] = ()) -> list[Path]:
    """List the files of a source, in order of their paths.

    Parameters
    ----------
    source : str
        The absolute path of a file or a folder, an absolute pattern, or ``sample``.
    excluded : iterable of pathlib.Path
        Folders that are never searched. Nor is any store, nor a hidden folder.

    Returns
    -------
    list of pathlib.Path
        A plain path is returned even if no such file exists. Files that are not tables are included, so that the
        reader can name them as skipped.

    Examples
    --------
    >>> [path.name for path in source_files("sample")]
    ['stocks.csv.gz']
    """
    if source == SAMPLE:
        return [shipped("sample") / "stocks.csv.gz"]
    path, never = Path(source), {folder.resolve() for folder in excluded}
    if path.is_dir():
        files = sorted(_walk(path, never))
        files = files if any(is_table(file) for file in files) else []
    elif path.exists() or glob.escape(source) == source:
        return [path]
    else:
        files = sorted(_matches(path, never))
    if not files:
        raise FeaturestoreError(f"{source} holds no CSV, Parquet or other file of bars; check the path.")
    return files


def _is_off_limits(folder: Path, never: set[Path]) -> bool:
    return (folder / STORE_MARKER).exists() or (bool(never) and folder.resolve() in never)


def _walk(root: Path, never: set[Path]) -> Iterator[Path]:
    if _is_off_limits(root, never):
        return
    with os.scandir(root) as listing:
        entries = [entry for entry in listing if not is_hidden(entry.name)]
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _walk(root / entry.name, never)
        elif entry.is_file():
            yield root / entry.name


def _matches(pattern: Path, never: set[Path]) -> Iterator[Path]:
    """The files that match a pattern. Only the folders that its wildcards lead into can be off limits."""
    fixed = Path(*takewhile(lambda part: glob.escape(part) == part, pattern.parts))

    @cache
    def is_open(folder: Path) -> bool:
        if len(folder.parts) <= len(fixed.parts):
            return True
        return not is_hidden(folder.name) and not _is_off_limits(folder, never) and is_open(folder.parent)

    for path in map(Path, glob.glob(str(pattern), recursive=True)):  # noqa: PTH207 - the pattern is absolute
        if path.is_file() and not is_hidden(path.name) and is_open(path.parent):
            yield path
