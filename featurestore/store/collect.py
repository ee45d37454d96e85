"""`gc`: freeing the parts that no kept version needs."""

import re
from collections.abc import Container, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from featurestore import disk
from featurestore.errors import FeaturestoreError
from featurestore.locations import Location
from featurestore.store import locks
from featurestore.store.backend import Lock
from featurestore.store.holds import RunSearch, find_runs
from featurestore.store.task_cache import TaskCache
from featurestore.store.uses import Uses
from featurestore.store.versions import Store

HASH = "[0-9a-f]{32}"
DISPOSABLE = re.compile(rf"parts/[^/]+/{HASH}\.parquet|scratch/{HASH}/[\w-]+|(.*/)?\.{HASH}\{disk.UNFINISHED}.*")
BATCH = 1000


@dataclass(frozen=True)
class Collection:
    """What `gc` freed, or would free if it was not `applied`.

    Attributes
    ----------
    versions : tuple of str
        The versions that expire, as `NAME@3`.
    protected : tuple of str
        The versions that would expire but for a tag or a run.
    tags, runs : dict of str to tuple of str
        For each protected version, the tags and the folders of the runs that keep it.
    files, bytes : int
        How many files are freed, and their total size.
    """

    applied: bool
    versions: tuple[str, ...]
    protected: tuple[str, ...]
    files: int
    bytes: int
    tags: dict[str, tuple[str, ...]]
    runs: dict[str, tuple[str, ...]]


@dataclass
class _Expiry:
    """The versions to delete, the old ones to keep with their tags, and the parts that the remaining ones use."""

    expired: list[tuple[str, int]] = field(default_factory=list)
    protected: dict[str, tuple[str, ...]] = field(default_factory=dict)
    needed: set[str] = field(default_factory=set)


def gc(
    *,
    keep: int | None = None,
    older_than: float | None = None,
    apply: bool = False,
    forget: Sequence[str] = (),
    store: Location = None,
) -> Collection:
    """Find the parts that no kept version uses, and delete them if `apply` is set.

    Versions expire only with `keep` or `older_than`; given both, a version must meet both. The newest version, tagged
    versions, versions that an existing run was trained on, and paid replies always stay.

    Parameters
    ----------
    keep : int, optional
        Expire all but this many of each dataset's newest versions.
    older_than : float, optional
        Expire only versions that are more than this many days old.
    apply : bool
        Delete. Without it, nothing is changed.
    forget : sequence of str
        The folders of runs that `gc` cannot see, such as those of a machine that has gone, and may count as deleted.
    store : str or Path, optional
        The store. By default `FEATURESTORE_STORE`, or else `data/store`.

    Returns
    -------
    Collection

    Examples
    --------
    >>> fs.gc(keep=1).runs
    {'sp500@3': ('/home/ada/project/runs/first',)}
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
        expiring = keep is not None or older_than is not None
        forgotten = [forget] if isinstance(forget, str) else list(map(str, forget))
        search = find_runs(opened, forgotten) if expiring or forget else RunSearch({}, [])
        plan = _plan_expiry(opened, keep, older_than, search.runs)
        garbage = _garbage(opened, plan.needed)
        size = sum(found.size for found in files.map(files.stat, garbage) if found)
        if lock:  # Manifests go first, so that a crash leaves spare parts and never a broken version.
            manifests = [opened.manifest_key(*version) for version in plan.expired]
            for keys in (manifests, garbage, search.stale, _stale_tasks(opened, plan.needed)):
                delete_in_batches(opened, keys, lock)
    return Collection(
        applied=apply,
        versions=tuple(f"{name}@{version}" for name, version in plan.expired),
        protected=tuple(plan.protected),
        files=len(garbage),
        bytes=size,
        tags={version: tags for version, tags in plan.protected.items() if tags},
        runs={version: search.runs[version] for version in plan.protected if version in search.runs},
    )


def delete_in_batches(store: Store, keys: Sequence[str], lock: Lock) -> None:
    """Delete some files, and stop if the lock is lost."""
    for start in range(0, len(keys), BATCH):
        lock.confirm()
        store.files.delete(keys[start : start + BATCH])


def _plan_expiry(store: Store, keep: int | None, older_than: float | None, used_by_runs: Container[str]) -> _Expiry:
    plan, cutoff = _Expiry(), datetime.now(UTC) - timedelta(days=older_than or 0)
    for name in store.names():
        uses, tags = Uses.of(store, name), store.tags(name)
        beyond = [] if keep is None and older_than is None else list(uses.versions)[: -(keep or 1)]
        expired = []
        for version in beyond:
            if datetime.fromisoformat(uses.versions[version][2]) > cutoff:
                continue
            own_tags = tuple(tag for tag, tagged in tags.items() if tagged == version)
            if own_tags or f"{name}@{version}" in used_by_runs:
                plan.protected[f"{name}@{version}"] = own_tags
            else:
                expired.append(version)
        plan.expired += [(name, version) for version in expired]
        plan.needed |= uses.parts(uses.versions.keys() - expired)
    return plan


def _garbage(store: Store, needed: set[str]) -> list[str]:
    """The unused files. Only names of the forms that we write count, because the folder may hold other things too."""

    def inside(*folders: str) -> list[str]:
        return [f"{folder}/{name}" for folder in folders for name in store.files.names(folder)]

    datasets = inside("datasets")
    found = inside(*inside("parts", "paid", "scratch"), "tasks", *datasets, *(f"{name}/versions" for name in datasets))
    return [key for key in (*store.files.names(""), *found) if key not in needed and DISPOSABLE.fullmatch(key)]


def _stale_tasks(store: Store, needed: set[str]) -> list[str]:
    """Task cache entries whose parts are gone. They do no harm, so they are sought only once they must be most."""
    keys = [key for key in store.files.names("tasks") if re.fullmatch(HASH, key)]
    if len(keys) <= 2 * len(needed):
        return []
    entries = zip(keys, store.files.map(TaskCache(store).entry, keys), strict=True)
    return [f"tasks/{key}" for key, parts in entries if not parts or any(part.path not in needed for part in parts)]
