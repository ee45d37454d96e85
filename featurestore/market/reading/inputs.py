"""A file to be read, whether it lies on disk or inside a zip archive."""

import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from csv import Error as CsvError
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pyarrow as pa

from featurestore.errors import FeaturestoreError, first_line, unknown
from featurestore.market.reading.errors import no_rows
from featurestore.market.sources.paths import COMPRESSIONS, is_hidden

MAX_BYTES = 2 << 30
CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
DAMAGE = (pa.ArrowException, OSError, EOFError, CsvError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, UnicodeError)


@dataclass(frozen=True)
class InputFile:
    """One file.

    Attributes
    ----------
    path : pathlib.Path
        The file on disk, or the archive that holds it.
    archive : zipfile.ZipFile, optional
        The open archive.
    member : str, optional
        The file's path inside the archive.
    """

    path: Path
    archive: zipfile.ZipFile | None = None
    member: str | None = None

    @property
    def location(self) -> PurePath:
        """The file's path, in which an archive counts as a folder."""
        return self.path / self.member.lstrip("/") if self.member else self.path

    @property
    def name(self) -> str:
        """The name that messages give: with its archive, and with folders such as ``symbol=KO``."""
        if self.member:
            return f"{self.path.name}/{self.member}"
        name = self.path.name
        for folder in self.path.parent.parts[::-1] if "=" in str(self.path) else ():
            if "=" not in folder:
                break
            name = f"{folder}/{name}"
        return name

    @property
    def suffix(self) -> str:
        """The suffix that gives the format, in lower case: ``.csv`` for ``KO.csv.gz``."""
        location = self.location
        return (location.with_suffix("") if location.suffix.lower() in COMPRESSIONS else location).suffix.lower()

    @property
    def saved(self) -> np.datetime64:
        """When the file on disk was last written, in UTC."""
        return np.datetime64(self.path.stat().st_mtime_ns // 1000, "us")

    @contextmanager
    def open(self) -> Iterator[Any]:
        """Open the file as a stream of decompressed bytes."""
        compression = self.location.suffix.lower()
        with self.archive.open(self.member or "") if self.archive else self.path.open("rb") as raw:
            if compression not in COMPRESSIONS:
                yield raw
            else:
                yield lzma.open(raw) if compression == ".xz" else pa.input_stream(raw, CODECS[compression])  # noqa: SIM115

    def read(self) -> bytes:
        """Read the whole file and decompress it. Over 2 GB is refused."""
        with self.open() as stream:
            data = b"".join(islice(iter(lambda: stream.read(1 << 20), b""), (MAX_BYTES >> 20) + 1))
        if len(data) > MAX_BYTES:
            raise FeaturestoreError(f"{self.name} holds over 2 GB; split it into several files, or use Parquet.")
        return data

    def seekable(self) -> Path | pa.BufferReader:
        """What a columnar reader opens: the path if the file can be read in place, and otherwise its bytes."""
        return pa.BufferReader(self.read()) if self.archive or self.path.suffix.lower() in COMPRESSIONS else self.path


@contextmanager
def refusing_damage(name: str) -> Iterator[None]:
    """Turn a library's complaint about a damaged file into a short refusal."""
    try:
        yield
    except DAMAGE as error:
        raise FeaturestoreError(f"Cannot read {name} ({first_line(error)}); export it again.") from error


def input_files(path: Path) -> list[InputFile]:
    """The file at `path`, or the files inside it if it is a zip archive. Nothing is extracted to disk."""
    if not path.is_file():
        raise _missing(path)
    if path.suffix.lower() != ".zip":
        return [InputFile(path)]
    if not path.stat().st_size:
        raise no_rows(path.name)
    with refusing_damage(path.name):
        try:
            archive = zipfile.ZipFile(path)
        except (ValueError, NotImplementedError) as error:
            raise OSError(error) from error
    members = [
        entry
        for entry in archive.infolist()
        if entry.filename and not entry.is_dir() and not any(map(is_hidden, PurePath(entry.filename).parts))
    ]
    if any(entry.flag_bits & 1 or entry.compress_type not in (0, 8, 12, 14) for entry in members):
        raise FeaturestoreError(f"{path.name} has a password or an unusual compression; unpack it first.")
    return [InputFile(path, archive, name) for name in sorted(entry.filename for entry in members)]


def _missing(path: Path) -> FeaturestoreError:
    if os.name == "posix" and re.search(r"[\\\t\n\r\b\f]", path.name):
        return FeaturestoreError(f"There is no file {path.name!r}; write its path with / for each backslash.")
    if siblings := [sibling.name for sibling in islice(path.parent.glob("*"), 5000)]:
        return unknown("file", path.name, siblings, str(path.parent))
    return FeaturestoreError(f"There is no file {path}; check the path.")
