"""What decides a build's result, and the note that lets a build with nothing to do end at once."""

import json
from collections.abc import Iterable
from functools import cache
from importlib.metadata import version
from pathlib import Path

import featurestore
from featurestore.hashing import hash_file, hash_values
from featurestore.locations import shipped
from featurestore.store.manifest import Manifest
from featurestore.store.versions import Store

library_version = cache(version)


@cache
def code_hash() -> str:
    """All the package's code that can change a stored value."""
    core = Path(featurestore.__file__).parent
    folders = [
        *(core / name for name in ("builder", "market", "numeric", "png", "store")),
        *map(shipped, ("pipelines", "prompts")),
    ]
    paths = [*core.glob("*.py"), *(path for folder in folders for path in folder.rglob("*.*"))]
    return hash_values(sorted(hash_file(path) for path in paths if path.suffix in (".py", ".toml", ".j2", ".csv")))


def is_settled(store: Store, head: Manifest, request: object) -> bool:
    """Whether this same request, code and files have already given this version."""
    try:
        note = json.loads(store.files.read(f"{store.folder(head.name)}/settled") or b"")
        return bool(note["key"] == _key(head, request, list(file_hashes(map(Path, note["files"])).values())))
    except (OSError, ValueError):
        return False


def settle(store: Store, head: Manifest, request: object, hashes: dict[Path, str]) -> None:
    """`hashes` were taken before the files were read, so an edit during the build is seen by the next one."""
    note = {"key": _key(head, request, list(hashes.values())), "files": list(map(str, hashes))}
    store.files.write(f"{store.folder(head.name)}/settled", json.dumps(note).encode(), durable=False)


def file_hashes(paths: Iterable[Path]) -> dict[Path, str]:
    """A file that is absent counts too, so that its return is seen."""
    return {path: hash_file(path) if path.is_file() else "" for path in paths}


def _key(head: Manifest, request: object, hashes: list[str]) -> str:
    libraries = {name for table in head.tables.values() for name in table.lineage.get("libraries", ())}
    installed = {name: library_version(name) for name in libraries}
    return hash_values(head.version, head.created, request, hashes, code_hash(), installed)
