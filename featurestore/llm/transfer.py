"""Moving a reply cache as Parquet or JSON Lines."""

import json
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from featurestore import disk
from featurestore.errors import FeaturestoreError, first_line
from featurestore.formats import FORMAT, require_format
from featurestore.llm.attachments import prompt_of
from featurestore.llm.cache import ReplyCache
from featurestore.llm.model import Model
from featurestore.llm.replies import Reply
from featurestore.locations import Location, cache_folder

FIELDS = ("created", "server", "request", "reply", "text")
PAGE = 10_000


def export_cache(file: str | Path, *, cache: Location = None) -> int:
    """Write every good reply in the cache to a file.

    Parameters
    ----------
    file : path
        A new file whose name ends in ``.parquet`` or ``.jsonl``.
    cache : path, optional
        The cache folder.

    Returns
    -------
    int
        How many replies were written.
    """
    import pyarrow as pa
    import pyarrow.parquet as pq

    path, count = _checked(file), 0
    if path.exists():
        raise FeaturestoreError(f"{path} exists; choose a new name.")
    pages = _pages(ReplyCache(cache_folder(cache)))
    with disk.replacing(path, exclusive=True) as temporary:
        if path.suffix == ".parquet":
            schema = pa.schema({"format": pa.int32()} | dict.fromkeys(FIELDS, pa.string()))
            with pq.ParquetWriter(temporary, schema, compression="zstd") as writer:
                for page in pages:
                    writer.write_table(pa.Table.from_pylist(page, schema))
                    count += len(page)
        else:
            with temporary.open("w") as lines:
                for page in pages:
                    lines.writelines(json.dumps(row) + "\n" for row in page)
                    count += len(page)
    return count


def import_cache(file: str | Path, *, cache: Location = None) -> int:
    """Add an export's replies to the cache, all or none. A reply that is already cached is never replaced.

    Parameters
    ----------
    file : path
        What `export_cache` wrote.
    cache : path, optional
        The cache folder.

    Returns
    -------
    int
        How many replies were new.
    """
    path, target = _checked(file), ReplyCache(cache_folder(cache))
    try:
        for row in _rows(path):  # A first pass, so that a damaged file adds nothing.
            _entry(row)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise FeaturestoreError(
            f"{path.name} is not a whole cache export ({first_line(error)}); export it again."
        ) from error
    return sum(
        target.save(map(_entry, rows), created) for created, rows in groupby(_rows(path), lambda row: row["created"])
    )


def _checked(file: str | Path) -> Path:
    if Path(file).suffix not in (".parquet", ".jsonl"):
        raise FeaturestoreError(f"Cannot tell the format of {file}; end its name with .parquet or .jsonl.")
    return Path(file)


def _pages(cache: ReplyCache) -> Iterator[list[dict[str, Any]]]:
    last = 0
    while rows := cache.read(
        f"SELECT rowid, {', '.join(FIELDS)} FROM replies WHERE rowid > ? ORDER BY 1 LIMIT {PAGE}", last
    ):
        last = rows[-1][0]
        yield [{"format": FORMAT, **dict(zip(FIELDS, row[1:], strict=True))} for row in rows]


def _rows(path: Path) -> Iterator[dict[str, Any]]:
    if path.suffix == ".parquet":
        import pyarrow.parquet as pq

        for batch in pq.ParquetFile(path).iter_batches(PAGE):
            yield from batch.to_pylist()
    else:
        with path.open(encoding="utf-8-sig") as lines:
            yield from map(json.loads, filter(str.strip, lines))


def _entry(row: dict[str, Any]) -> tuple[Model, str, Reply]:
    """The key and the text are worked out again from the request and the raw reply, never taken on trust."""
    require_format(row["format"], "The export")
    request = json.loads(row["request"])
    model = Model(row["server"], request | {"messages": request["messages"][:-1]})
    model.key(prompt := prompt_of(request["messages"][-1]["content"]))
    return model, prompt, model.read(row["reply"])
