"""`gc`: freeing the parts that no kept version needs."""

import re
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from featurestore import disk
from featurestore.errors import FeaturestoreError
from featurestore.locations import Location
from featurestore.store import locks
from featurestore.store.journal import Journal
from featurestore.store.uses import Uses
from featurestore.store.versions import Store

HASH = "[0-9a-f]{32}"
DISPOSABLE = re.compile(rf"parts/[^/]+/{HASH}\.parquet|scratch/{HASH}/[\w-]+|(.*/)?\.{HASH}\{disk.UNFINISHED}.*")
BATCH = 1000


@dataclass(frozen=True)
class Collection:
    """What `gc` freed, or would free if not `applied`. `protected` are old versions that a tag keeps."""

    applied: bool
    versions: tuple[str, ...]
    protected: tuple[str, ...]
    files: int
    bytes: int


def gc(
    *, keep: int | None = None, older_than: float | None = None, apply: bool = False, store: Location = None
) -> Collection:
    """Find unused parts, and delete them if `apply` is set.

    Versions expire only when asked: those beyond the newest `keep` of a dataset and more than `older_than`
    days old. The newest version, tagged ones and paid replies always stay.
    """
    if (keep is not None and keep < 1) or (older_than is not None and older_than < 0):
        raise FeaturestoreError("--keep must be at least 1, and --older-than at least 0.")
    opened = Store.open(store)
    if not opened.exists():
        opened.dataset(None)
    files = opened.files
    with locks.gate(opened) if apply else nullcontext() as lock:
        if running := locks.running_builds(opened):
            raise FeaturestoreError(f"A build of {running[0]} is running; run gc again when it has ended.")
        expired, protected, needed = _triage(opened, keep, older_than)
        garbage = _garbage(opened, needed)
        size = sum(found.size for found in files.map(files.stat, garbage) if found)
        if lock:  # Manifests go first, so that a crash leaves spare parts and never a broken version.
            for doomed in (
                [opened.manifest_key(*version) for version in expired],
                garbage,
                _stale_tasks(opened, needed),
            ):
                for start in range(0, len(doomed), BATCH):
                    lock.confirm()
                    files.delete(doomed[start : start + BATCH])
    versions = tuple(f"{name}@{version}" for name, version in expired)
    return Collection(apply, versions, tuple(protected), len(garbage), size)


def _triage(
    store: Store, keep: int | None, older_than: float | None
) -> tuple[list[tuple[str, int]], list[str], set[str]]:
    expired, protected = [], []
    needed: set[str] = set()
    cutoff = datetime.now(UTC) - timedelta(days=older_than or 0)
    for name in store.names():
        uses, tagged = Uses.of(store, name), set(store.tags(name).values())
        beyond = [] if keep is None and older_than is None else list(uses.versions)[: -(keep or 1)]
        old = {version for version in beyond if datetime.fromisoformat(uses.versions[version][2]) <= cutoff}
        expired += [(name, version) for version in sorted(old - tagged)]
        protected += [f"{name}@{version}" for version in sorted(old & tagged)]
        needed |= uses.parts(uses.versions.keys() - (old - tagged))
    return expired, protected, needed


def _garbage(store: Store, needed: set[str]) -> list[str]:
    """Only files named as this package names them, because a store may share its folder with other things."""

    def inside(*folders: str) -> list[str]:
        return [f"{folder}/{name}" for folder in folders for name in store.files.names(folder)]

    datasets = inside("datasets")
    found = inside(*inside("parts", "paid", "scratch"), "tasks", *datasets, *(f"{name}/versions" for name in datasets))
    return [key for key in (*store.files.names(""), *found) if key not in needed and DISPOSABLE.fullmatch(key)]


def _stale_tasks(store: Store, needed: set[str]) -> list[str]:
    """An entry whose part is gone does no harm, so they are sought only once they must be the most of the journal."""
    keys = [key for key in store.files.names("tasks") if re.fullmatch(HASH, key)]
    if len(keys) <= 2 * len(needed):
        return []
    entries = zip(keys, store.files.map(Journal(store).entry, keys), strict=True)
    return [f"tasks/{key}" for key, parts in entries if not parts or any(part.path not in needed for part in parts)]
