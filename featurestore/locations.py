"""Where the store, the cache and the shipped files are."""

import os
import re
from importlib.util import find_spec
from pathlib import Path

Location = str | os.PathLike[str] | None


def store_root(given: Location = None) -> Path | str:
    """A folder, or a URL."""
    place = given or os.environ.get("FEATURESTORE_STORE") or "data/store"
    return str(place).rstrip("/") if re.match(r"\w\w+:/", str(place)) else absolute(place).resolve()


def cache_folder(given: Location = None) -> Path:
    return absolute(given or os.environ.get("FEATURESTORE_CACHE") or "data/cache").resolve()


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
