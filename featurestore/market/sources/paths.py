"""The files that a `--source` path, folder or pattern means. Imports nothing heavy."""

import glob
from pathlib import Path

from featurestore.errors import FeaturestoreError
from featurestore.locations import shipped

SAMPLE = "sample"
STORED = "stored"
SUFFIXES = (".csv", ".tsv", ".txt", ".gz", ".parquet", ".pq", ".xlsx", ".xlsm")


def is_path(source: str) -> bool:
    """A recipe holds paths in absolute form; any other source is a name."""
    return source == SAMPLE or Path(source).is_absolute()


def source_files(source: str) -> list[Path]:
    if source == SAMPLE:
        return [shipped("sample") / "stocks.csv.gz"]
    path = Path(source)
    if path.is_dir():
        found = [file for file in path.rglob("*") if file.suffix.lower() in SUFFIXES]
    elif path.exists() or glob.escape(source) == source:
        return [path]
    else:
        found = list(map(Path, glob.glob(source, recursive=True)))  # noqa: PTH207 - the pattern is absolute
    files = sorted(file for file in found if file.is_file() and not file.name.startswith((".", "~$")))
    if not files:
        raise FeaturestoreError(f"{source} holds no CSV, Parquet or xlsx file; check the path.")
    return files
