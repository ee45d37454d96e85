"""`ls`, `drop` and `rename`: listing a store's datasets, and acting on a whole one."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace

from featurestore.errors import FeaturestoreError
from featurestore.locations import Location
from featurestore.store import locks
from featurestore.store.backend import Lock
from featurestore.store.catalog import write_catalog
from featurestore.store.collect import DISPOSABLE, delete_in_batches
from featurestore.store.holds import copy_holds, find_runs
from featurestore.store.uses import Uses
from featurestore.store.versions import Store, checked


@dataclass(frozen=True)
class DatasetSummary:
    """One dataset in a list. `versions` counts its versions; the other figures are those of the newest, `version`."""

    name: str
    version: int
    versions: int
    created: str
    tags: tuple[str, ...]
    interval: str
    first_date: str
    last_date: str
    symbols: int
    rows: int
    bytes: int


@dataclass(frozen=True)
class Dropped:
    """What `drop` deleted, or would delete if it was not `applied`.

    Attributes
    ----------
    versions : tuple of int
        The dataset's versions.
    tags : tuple of str
        Its tags.
    runs : tuple of str
        The folders of the runs that were trained on it. They stay, but can no longer be backtested or reported.
    files, bytes : int
        How many parts no other dataset uses, and their total size.
    """

    name: str
    applied: bool
    versions: tuple[int, ...]
    tags: tuple[str, ...]
    runs: tuple[str, ...]
    files: int
    bytes: int


def ls(*, store: Location = None) -> list[DatasetSummary]:
    """List a store's datasets.

    Parameters
    ----------
    store : str or Path, optional
        The store. By default `FEATURESTORE_STORE`, or else `data/store`.

    Returns
    -------
    list of DatasetSummary
        In order of name. It is empty if nothing has been built.

    Examples
    --------
    >>> [(dataset.name, dataset.version) for dataset in fs.ls()]
    [('demo', 1)]
    """
    opened = Store.open(store)
    return [_summary(opened, name) for name in opened.names()]


def _summary(store: Store, name: str) -> DatasetSummary:
    newest = store.resolve(name)
    return DatasetSummary(
        name=name,
        version=newest.version,
        versions=len(store.versions(name)),
        created=newest.created,
        tags=tuple(store.tags(name)),
        **{key: newest.market[key] for key in ("interval", "first_date", "last_date", "symbols")},
        rows=newest.table("bars").rows,
        bytes=sum(table.bytes for table in newest.tables.values()),
    )


def drop(name: str, *, apply: bool = False, store: Location = None) -> Dropped:
    """Find what deleting a dataset would remove, and delete it if `apply` is set.

    All its versions and tags go, with the parts that no other dataset uses. Paid replies, caches and runs stay.

    Parameters
    ----------
    name : str
        The dataset.
    apply : bool
        Delete. Without it, nothing is changed.
    store : str or Path, optional
        The store. By default `FEATURESTORE_STORE`, or else `data/store`.

    Returns
    -------
    Dropped

    Examples
    --------
    >>> fs.drop("demo").versions
    (1,)
    """
    opened = Store.open(store)
    _require_dataset(opened, name, "drop")
    with _exclusive(opened, "drop") if apply else nullcontext() as lock:
        versions, tags = opened.history(name)[1], tuple(opened.tags(name))
        shared = {path for other in opened.names() if other != name for path in _parts(opened, other)}
        own = sorted(filter(DISPOSABLE.fullmatch, _parts(opened, name) - shared))
        size = sum(found.size for found in opened.files.map(opened.files.stat, own) if found)
        used = find_runs(opened).runs
        runs = tuple(folder for version in versions for folder in used.get(f"{name}@{version}", ()))
        if lock:  # The parts go last, so that a crash leaves spare parts for gc, and never a broken version.
            _delete_records(opened, name, lock)
            delete_in_batches(opened, own, lock)
    return Dropped(name, apply, tuple(versions), tags, runs, len(own), size)


def rename(old: str, new: str, *, store: Location = None) -> None:
    """Give a dataset another name. Its versions keep their numbers and tags, and its runs follow it.

    No data is copied. If it is interrupted, the same call finishes it.

    Parameters
    ----------
    old : str
        The dataset.
    new : str
        A name that no dataset has.
    store : str or Path, optional
        The store. By default `FEATURESTORE_STORE`, or else `data/store`.

    Examples
    --------
    >>> fs.rename("demo", "five")
    """
    opened = Store.open(store)
    _require_dataset(opened, old, "rename")
    files, folder = opened.files, opened.folder(checked("dataset", new))
    with _exclusive(opened, "rename") as lock:
        if opened.versions(new) and not _is_half_renamed(opened, old, new):
            raise FeaturestoreError(f"There is already a dataset {new}; choose another name, or drop that one first.")
        files.write(f"{folder}/former", json.dumps([*opened.former_names(old), old]).encode())
        for version in reversed(opened.history(old)[1]):  # A reader of either name always finds the newest version.
            lock.confirm()
            if version not in opened.versions(new):
                opened.commit(replace(opened.manifest(old, version), name=new))
        for tag, version in opened.tags(old).items():
            opened.tag(new, version, tag)
        copy_holds(opened, old, new)
        _delete_records(opened, old, lock)
    write_catalog(opened, opened.resolve(new), anew=True)


def _is_half_renamed(store: Store, old: str, new: str) -> bool:
    """Whether `new` is what an interrupted rename of `old` left."""
    return store.former_names(new)[-1:] == [old] and replace(store.resolve(old), name=new) == store.resolve(new)


def _require_dataset(store: Store, name: str, command: str) -> None:
    if not name or "@" in name:
        raise FeaturestoreError(
            f"{command} acts on a whole dataset; give its name alone. `featurestore gc --keep N` expires old versions."
        )
    store.dataset(name)


@contextmanager
def _exclusive(store: Store, command: str) -> Iterator[Lock]:
    """Keep builds, tags and gc out of the store."""
    with locks.gate(store) as lock:
        if running := locks.running_builds(store):
            raise FeaturestoreError(f"A build of {running[0]} is running; run {command} again when it has ended.")
        yield lock


def _parts(store: Store, name: str) -> set[str]:
    uses = Uses.of(store, name)
    return uses.parts(uses.versions)


def _delete_records(store: Store, name: str, lock: Lock) -> None:
    """Delete a dataset's own files. The newest manifest goes last, so that a later dataset inherits none of them."""
    folder = store.folder(name)
    subfolders = ("tags", "runs", "checkpoints")
    inner = [f"{folder}/{sub}/{file}" for sub in subfolders for file in store.files.names(f"{folder}/{sub}")]
    notes = [f"{folder}/{file}" for file in store.files.names(folder) if file not in ("versions", *subfolders)]
    *older, newest = (store.manifest_key(name, version) for version in store.versions(name))
    for keys in ([f"{name}.duckdb", *inner, *notes, *older], [newest]):
        delete_in_batches(store, keys, lock)
