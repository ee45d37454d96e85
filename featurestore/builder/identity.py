"""The note that lets a build with nothing to do end at once."""

import json
from collections.abc import Iterable
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import featurestore
from featurestore.errors import FeaturestoreError
from featurestore.hashing import hash_file, hash_values
from featurestore.locations import shipped
from featurestore.store.manifest import Manifest
from featurestore.store.versions import Store

library_version = cache(version)
SOURCE_SUFFIXES = (".py", ".toml", ".j2", ".csv")


@cache
def package_hash() -> str:
    """Hash the package's files as they are. After any edit a build looks at its tasks, whose keys are exact."""
    folders = [Path(featurestore.__file__).parent, *map(shipped, ("pipelines", "prompts"))]
    paths = {path for folder in folders for path in folder.rglob("*.*") if path.suffix in SOURCE_SUFFIXES}
    return hash_values(sorted(map(hash_file, paths)))


def is_settled(store: Store, head: Manifest, request: object) -> bool:
    """Say whether this same request, code and files have already given this version."""
    try:
        for followed in filter(None, (table.lineage.get("follows") for table in head.tables.values())):
            newest = store.resolve(followed["dataset"])  # Another dataset, from which a table is computed
            if (newest.ref, newest.created) != (followed["version"], followed["created"]):
                return False
        note = json.loads(store.files.read(f"{store.folder(head.name)}/settled") or b"")
        return bool(note["key"] == _key(head, request, file_hashes(map(Path, note["files"])), note["libraries"]))
    except OSError, ValueError, KeyError, PackageNotFoundError, FeaturestoreError:
        return False


def settle(store: Store, head: Manifest, request: object, hashes: dict[Path, str], libraries: Iterable[str]) -> None:
    """Leave the note. `hashes` were taken before the files were read, so an edit during the build is seen next time."""
    names = sorted(libraries)
    note = {"key": _key(head, request, hashes, names), "files": list(map(str, hashes)), "libraries": names}
    store.files.write(f"{store.folder(head.name)}/settled", json.dumps(note).encode(), durable=False)


def file_hashes(paths: Iterable[Path]) -> dict[Path, str]:
    """Hash some files. One that is absent counts too, so that its return is seen, and a folder stands for its files."""
    return {path: _folder_hash(path) if path.is_dir() else hash_file(path) if path.is_file() else "" for path in paths}


def _folder_hash(folder: Path) -> str:
    return hash_values([(path.name, hash_file(path)) for path in sorted(folder.iterdir()) if path.is_file()])


def _key(head: Manifest, request: object, hashes: dict[Path, str], libraries: Iterable[str]) -> str:
    installed = {name: library_version(name) for name in libraries}
    return hash_values(head.version, head.created, request, list(hashes.values()), package_hash(), installed)
