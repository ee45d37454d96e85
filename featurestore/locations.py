"""Where the store, the cache and the shipped files are."""

import os
import re
from importlib.util import find_spec
from pathlib import Path

Location = str | os.PathLike[str] | None
CACHE_NOTE = "cache-folder.txt"


def store_root(given: Location = None) -> Path | str:
    """A folder, or a URL."""
    place = given or os.environ.get("FEATURESTORE_STORE") or "data/store"
    return str(place).rstrip("/") if re.match(r"\w\w+:/", str(place)) else absolute(place).resolve()


def cache_folder(given: Location = None, store: Location = None) -> Path:
    """Return the cache folder. By default it is the one that the store last paid into, or else `data/cache`."""
    if chosen := given or os.environ.get("FEATURESTORE_CACHE"):
        return absolute(chosen)
    if isinstance(root := store_root(store), Path) and (root / CACHE_NOTE).is_file():
        noted = Path(os.fsdecode((root / CACHE_NOTE).read_bytes()))
        if noted.is_absolute() and os.access(noted, os.W_OK):
            return noted
    return absolute("data/cache")


def remember_cache(given: Location, store: Location) -> None:
    """Note the default cache in a local store, so that its replies and batches are found from any working folder."""
    root = store_root(store)
    if not (given or os.environ.get("FEATURESTORE_CACHE")) and isinstance(root, Path) and root.is_dir():
        (root / CACHE_NOTE).write_bytes(os.fsencode(cache_folder(None, store)))


def runs_folder() -> Path:
    """Where runs go unless `--out` says otherwise."""
    return absolute(os.environ.get("FEATURESTORE_RUNS") or "data/runs")


def absolute(path: str | os.PathLike[str], base: Path = Path()) -> Path:
    """An absolute path in which symbolic links stay, so that a remembered link is followed afresh each time."""
    joined = (base / Path(path).expanduser()).absolute()
    climbs = max((at + 1 for at, part in enumerate(joined.parts) if part == ".."), default=0)
    return Path(*joined.parts[:climbs]).resolve().joinpath(*joined.parts[climbs:]) if climbs else joined


def shipped(package: str) -> Path:
    """The folder of `pipelines`, `models`, `prompts` or `sample`, found without importing it."""
    spec = find_spec(f"featurestore.{package}")
    assert spec and spec.origin
    return Path(spec.origin).parent
