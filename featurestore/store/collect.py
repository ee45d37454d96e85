"""`gc`: freeing the parts that no kept version needs."""

import re
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from featurestore import disk
from featurestore.errors import FeaturestoreError
from featurestore.locations import Location
from featurestore.store import locks
from featurestore.store.journal import entry_parts
from featurestore.store.manifest import Manifest
from featurestore.store.versions import Store

HASHED = re.compile(r"[0-9a-f]{32}(\.parquet)?")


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
    if not (opened.root / "locks").exists():
        opened.dataset(None)
    with locks.gate(opened) if apply else nullcontext():
        if running := locks.running_builds(opened):
            raise FeaturestoreError(f"A build of {running[0]} is running; run gc again when it has ended.")
        expired, protected, needed = _triage(opened, keep, older_than)
        garbage = _garbage(opened, needed)
        size = sum(path.stat().st_size for path in garbage)
        if apply:  # Manifests go first, so that a crash leaves spare parts and never a broken version.
            for manifest in expired:
                opened.manifest_path(manifest.name, manifest.version).unlink()
            for path in garbage:
                path.unlink()
            _prune_journal(opened)
    return Collection(apply, tuple(manifest.ref for manifest in expired), tuple(protected), len(garbage), size)


def _triage(store: Store, keep: int | None, older_than: float | None) -> tuple[list[Manifest], list[str], set[str]]:
    expired, protected = [], []
    needed: set[str] = set()
    cutoff = datetime.now(UTC) - timedelta(days=older_than or 0)
    for name in store.names():
        versions, tagged = store.versions(name), set(store.tags(name).values())
        old = set() if keep is None and older_than is None else set(versions[: -(keep or 1)])
        for version in versions:
            manifest = store.manifest(name, version)
            if version in old and datetime.fromisoformat(manifest.created) <= cutoff:
                if version not in tagged:
                    expired.append(manifest)
                    continue
                protected.append(manifest.ref)
            needed.update(part.path for part in manifest.parts())
    return expired, protected, needed


def _garbage(store: Store, needed: set[str]) -> list[Path]:
    """Only files named as this package names them, because a store may share its folder with other things."""
    unused = [
        path
        for path in store.root.glob("parts/*/*.parquet")
        if HASHED.fullmatch(path.name) and path.relative_to(store.root).as_posix() not in needed
    ]
    for folder in ("", "parts/*/", "paid/*/", "tasks/", "datasets/*/versions/"):
        unused += store.root.glob(f"{folder}.{'[0-9a-f]' * 32}{disk.UNFINISHED}*")
    return unused


def _prune_journal(store: Store) -> None:
    for path in store.root.glob("tasks/*"):
        if HASHED.fullmatch(path.name):
            parts = entry_parts(path)
            if not parts or not all((store.root / part.path).exists() for part in parts):
                path.unlink()
