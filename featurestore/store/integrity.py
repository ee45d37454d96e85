"""Finding missing, truncated and altered parts."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from featurestore.errors import FeaturestoreError
from featurestore.hashing import hash_file
from featurestore.locations import Location
from featurestore.store.manifest import Manifest, Part
from featurestore.store.versions import Store


@dataclass(frozen=True)
class Damage:
    path: str
    problem: str
    versions: tuple[str, ...]


def damage(store: Store, part: Part, *, deep: bool = True) -> str | None:
    """What is wrong with a part, or None. Only a `deep` look reads its content."""
    path = store.root / part.path
    try:
        size = path.stat().st_size
    except FileNotFoundError:
        return "missing"
    if size < part.bytes:
        return "truncated"
    return "altered" if size > part.bytes or (deep and hash_file(path) != part.hash) else None


def damaged_error(part: Part, problem: str) -> FeaturestoreError:
    return FeaturestoreError(f"The part {part.path} is {problem}; run `featurestore check files` for the cure.")


def require_present(store: Store, parts: Iterable[Part]) -> None:
    for part in parts:
        if problem := damage(store, part, deep=False):
            raise damaged_error(part, problem)


def check_files(at: str | None = None, *, store: Location = None) -> list[Damage]:
    """Hash every part of one version, or with no `at` of every version in the store, and list the bad ones."""
    opened = Store.open(store)
    if at or not opened.names():
        manifests = [opened.resolve(at)]
    else:
        manifests = [opened.manifest(name, version) for name in opened.names() for version in opened.versions(name)]
    users: dict[Part, list[str]] = {}
    for manifest in manifests:
        for part in manifest.parts():
            users.setdefault(part, []).append(manifest.ref)
    with ThreadPoolExecutor() as pool:
        problems = dict(zip(users, pool.map(lambda part: damage(opened, part), users), strict=True))
    found = [Damage(part.path, problem, tuple(users[part])) for part, problem in problems.items() if problem]
    if found:  # Decay leaves a file's dates alone, so the next builds must hash everything.
        for name in opened.names():
            with suppress(OSError):
                _stamp(opened, name).unlink()
    return found


def intact_parts(store: Store, manifest: Manifest) -> set[str]:
    """The paths of a version's sound parts. Only files touched since the dataset's last build are hashed."""
    stamp = _stamp(store, manifest.name)
    since = stamp.stat().st_mtime_ns if stamp.exists() and _is_head(store, manifest) else 0
    return {
        part.path
        for part in manifest.parts()
        if not damage(store, part, deep=False)
        and ((store.root / part.path).stat().st_ctime_ns < since or not damage(store, part))
    }


def mark_intact(store: Store, name: str) -> None:
    _stamp(store, name).touch()


def _is_head(store: Store, manifest: Manifest) -> bool:
    return store.versions(manifest.name)[-1] == manifest.version


def _stamp(store: Store, name: str) -> Path:
    return store.folder(name) / "verified"
