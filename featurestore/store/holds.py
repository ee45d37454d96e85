"""Which runs use which versions, so that `gc` keeps a version for as long as a run that was trained on it exists.

Runs live outside the store, in any folder, and users move and delete them with ordinary tools. So training leaves
a note in the store, called a hold, and `gc` looks for the run:

1. in the folder that the hold names, and at the same place relative to the store, in case both were moved or copied;
2. among the folders beside those, and in the default folder of runs, which also finds renamed and unregistered runs;
3. by a hard link to its `run.json`, whose link count shows that the run still exists somewhere on the same disk.

A run on another machine cannot be looked for, so its hold stands until `gc` runs there or is told to forget it.
"""

import json
import os
import socket
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path

from featurestore.errors import FeaturestoreError, unknown
from featurestore.hashing import hash_values
from featurestore.locations import absolute, runs_folder
from featurestore.store import locks
from featurestore.store.manifest import Manifest
from featurestore.store.versions import Store

RECORD = "run.json"


@dataclass(frozen=True)
class Hold:
    """A run's claim on a version. `relative` is its folder as seen from `store`, the store's place at the time."""

    version: str
    folder: str
    relative: str | None
    store: str
    host: str


@dataclass(frozen=True)
class RunSearch:
    """`runs` gives the runs that use each version, by `NAME@N`. `stale` lists the files of holds whose run has gone."""

    runs: dict[str, tuple[str, ...]]
    stale: list[str]


def hold_version(store: Store, manifest: Manifest, folder: Path) -> None:
    """Record in the store that the run in `folder`, whose `run.json` is already written, uses a version."""
    relative = None if store.files.remote else os.path.relpath(folder, store.root)
    hold = Hold(manifest.ref, str(folder), relative, str(store.root), socket.gethostname())
    key = f"{store.folder(manifest.name)}/runs/{hash_values(asdict(hold))}.json"
    if store.files.stat(key) is None:
        with locks.gate(store):  # A `gc` that is deleting now has already decided without this hold.
            store.files.write(key, json.dumps(asdict(hold)).encode())
    if not store.files.remote:
        link = Path(store.files.address(_link(key)))
        with suppress(OSError):  # The link exists already, or this disk cannot make it.
            if link.exists() and link.stat().st_nlink == 1:  # It is left from a deleted run of the same name.
                link.unlink()
            os.link(folder / RECORD, link)


def copy_holds(store: Store, old: str, new: str) -> None:
    """Give a renamed dataset the holds that it had under its old name."""
    for key, hold in list(_holds(store)):
        name, _, number = hold.version.partition("@")
        if name == old:
            moved = asdict(replace(hold, version=f"{new}@{number}"))
            target = f"{store.folder(new)}/runs/{hash_values(moved)}.json"
            store.files.write(target, json.dumps(moved).encode())
            if not store.files.remote:
                with suppress(OSError):  # This disk made no link, or an interrupted rename has copied it already.
                    os.link(store.files.address(_link(key)), store.files.address(_link(target)))


def find_runs(store: Store, forget: Collection[str] = ()) -> RunSearch:
    """Look for the runs that use a store's versions. Nothing is written.

    Parameters
    ----------
    store : Store
        The store.
    forget : collection of str
        The folders of runs that are out of sight, on another machine or moved, and whose holds are to count as stale.
    """
    holds = dict(_holds(store))
    forgotten = {str(absolute(folder)) for folder in forget} | set(forget)
    known = {hold.folder for hold in holds.values()}
    for folder in forget:
        if not {folder, str(absolute(folder))} & known:
            raise unknown("run", folder, known, str(store.root))
    places = {key: _places(store, hold) for key, hold in holds.items()}
    parents = {runs_folder(), *(place.parent for found in places.values() for place in found)}
    seen = _runs_inside(store, parents)
    runs = {version: [str(folder) for folder in folders] for version, folders in seen.items()}
    stale = []
    for key, hold in holds.items():
        if set(places[key]) & set(seen.get(hold.version, ())):
            continue
        unseen = None if hold.folder in forgotten else _unseen_run(store, key, hold, places[key], seen)
        if unseen:
            runs.setdefault(hold.version, []).append(unseen)
        elif hold.folder in forgotten or hold.version not in seen:  # For a renamed run, the hold says where to look.
            stale += [key, _link(key)]
    return RunSearch({version: tuple(sorted(set(found))) for version, found in runs.items()}, stale)


def _holds(store: Store) -> Iterator[tuple[str, Hold]]:
    for name in store.names():
        folder = f"{store.folder(name)}/runs"
        keys = [f"{folder}/{file}" for file in store.files.names(folder) if file.endswith(".json")]
        for key, data in zip(keys, store.files.map(store.files.read, keys), strict=True):
            try:
                yield key, Hold(**json.loads(data or b""))
            except ValueError, TypeError:
                raise FeaturestoreError(
                    f"{store.files.address(key)}, which names a run that uses {name}, is damaged; "
                    "delete it, and tag any version that must stay."
                ) from None


def _places(store: Store, hold: Hold) -> list[Path]:
    """Where a run should be. A run that stayed with the original of a copied store does not hold the copy."""
    places = [absolute(hold.relative, Path(store.root))] if hold.relative and not store.files.remote else []
    is_copy = hold.store != str(store.root) and Path(hold.store).is_dir()
    return places if is_copy else [*places, Path(hold.folder)]


def _runs_inside(store: Store, parents: Collection[Path]) -> dict[str, list[Path]]:
    """The runs directly inside some folders that were trained on a version of this store, by that version."""

    @cache
    def present_name(version: str, content: str) -> str | None:
        manifest = store.recorded_version(version, content)
        return manifest.ref if manifest else None

    found: dict[str, list[Path]] = {}
    for parent in parents:
        for folder in _subfolders(parent):
            with suppress(OSError, ValueError, KeyError, TypeError, AttributeError, FeaturestoreError):
                record = json.loads((folder / RECORD).read_bytes())
                if version := present_name(record["version"], record["content"]):
                    found.setdefault(version, []).append(folder)
    return found


def _subfolders(parent: Path) -> list[Path]:
    try:
        return list(parent.iterdir())
    except OSError:
        return []


def _unseen_run(store: Store, key: str, hold: Hold, places: list[Path], seen: dict[str, list[Path]]) -> str | None:
    """How to name a run that was not found but may well exist; None if it has gone, or was found under a new name."""
    for place in places:
        try:
            json.loads((place / RECORD).read_bytes())
        except FileNotFoundError, NotADirectoryError:
            continue
        except OSError, ValueError:
            return f"{place} (unreadable)"
    if hold.host != socket.gethostname() and hold.store == str(store.root):
        return f"{hold.folder} (on {hold.host})"
    link = Path(store.files.address(_link(key)))
    if store.files.remote or not link.exists() or link.stat().st_nlink == 1:
        return None
    renamed = any(link.samefile(folder / RECORD) for folder in seen.get(hold.version, ()))
    return None if renamed else f"{hold.folder} (since moved)"


def _link(key: str) -> str:
    return key.removesuffix(".json") + ".link"
