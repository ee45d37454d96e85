"""Finding missing, truncated and altered parts."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import compress

from featurestore.errors import FeaturestoreError, damaged_part
from featurestore.hashing import hash_bytes
from featurestore.locations import Location
from featurestore.store.manifest import KEYS, Manifest, Part
from featurestore.store.versions import Store


@dataclass(frozen=True)
class Damage:
    """A bad part: its path in the store, whether it is missing, truncated or altered, and the versions that use it."""

    path: str
    problem: str
    versions: tuple[str, ...]


def damage(store: Store, part: Part, *, deep: bool = True) -> str | None:
    """Whether a part is "missing", "truncated" or "altered", or None. Without `deep`, only its size is checked."""
    if (found := store.files.stat(part.path)) is None:
        return "missing"
    if found.size < part.bytes:
        return "truncated"
    altered = found.size > part.bytes or (deep and hash_bytes(store.files.read(part.path) or b"") != part.hash)
    return "altered" if altered else None


def require_intact(store: Store, parts: Iterable[Part]) -> None:
    """Raise unless some parts match their checksums, before DuckDB reads them.

    On S3 there is nothing to do, because each range is checked as it is fetched.
    """
    from featurestore.store.checksums import verify_file

    for part in () if store.files.remote else parts:
        try:
            verify_file(store.files.address(part.path), part)
        except FileNotFoundError:
            raise damaged_part(part.path, "missing") from None


def require_present(store: Store, parts: Iterable[Part]) -> None:
    """Raise unless some parts exist and have their right sizes."""
    listed = list(parts)
    for part, problem in zip(listed, store.files.map(partial(damage, store, deep=False), listed), strict=True):
        if problem:
            raise damaged_part(part.path, problem)


def check_files(at: str | None = None, *, store: Location = None) -> list[Damage]:
    """Hash the stored parts, and list those that are missing or damaged.

    Parameters
    ----------
    at : str, optional
        One version, as `NAME`, `NAME@3` or `NAME@TAG`. By default, every version in the store.
    store : str or Path, optional
        The store. By default `FEATURESTORE_STORE`, or else `data/store`.

    Returns
    -------
    list of Damage
        Empty if all is well.

    Examples
    --------
    >>> fs.check_files("demo")
    []
    """
    opened = Store.open(store)
    if at or not opened.names():
        manifests = [opened.resolve(at)]
    else:
        manifests = [opened.manifest(name, version) for name in opened.names() for version in opened.versions(name)]
    users: dict[Part, list[str]] = {}
    for manifest in manifests:
        for part in manifest.parts():
            users.setdefault(part, []).append(manifest.ref)
    with ThreadPoolExecutor(8) as pool:
        problems = dict(zip(users, pool.map(lambda part: damage(opened, part), users), strict=True))
    found = [Damage(part.path, problem, tuple(users[part])) for part, problem in problems.items() if problem]
    if found:  # Decay leaves a file's dates alone, so the next builds must hash everything.
        with suppress(OSError, FeaturestoreError):
            opened.files.delete(_stamp(opened, name) for name in opened.names())
    return found


def intact_parts(store: Store, manifest: Manifest) -> set[str]:
    """The paths of a version's sound parts. Only files touched since the dataset's last build are hashed.

    With no such build to go by, per-bar features are left out: the task cache hashes those that a build wants.
    """
    stamp = store.files.stat(_stamp(store, manifest.name))
    since = stamp.changed if stamp and _is_head(store, manifest) else 0

    def sound(part: Part) -> bool:
        found = store.files.stat(part.path)
        return found is not None and found.size == part.bytes and (found.changed < since or not damage(store, part))

    tables = [table for name, table in manifest.tables.items() if since or name == "bars" or table.keys != KEYS]
    parts = [part for table in tables for part in table.parts]
    return {part.path for part in compress(parts, store.files.map(sound, parts))}


def mark_intact(store: Store, name: str) -> None:
    """Note that a build has just found the dataset's parts sound, so that the next one hashes only newer files."""
    store.files.write(_stamp(store, name), b"", durable=False)


def _is_head(store: Store, manifest: Manifest) -> bool:
    return store.versions(manifest.name)[-1] == manifest.version


def _stamp(store: Store, name: str) -> str:
    return f"{store.folder(name)}/verified"
