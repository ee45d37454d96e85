"""`bundle` and `reproduce`: a run as one zip file, from which an empty folder gives the same metrics."""

import json
import re
import zipfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from featurestore import disk
from featurestore.builder.api import build
from featurestore.errors import FeaturestoreError, first_line
from featurestore.evaluation.records import Run
from featurestore.formats import require_format
from featurestore.hashing import hash_bytes
from featurestore.locations import Location, cache_folder
from featurestore.progress import SILENT, Progress
from featurestore.store.history import changed_settings
from featurestore.store.manifest import KEYS, Manifest
from featurestore.store.versions import Store
from featurestore.training.runs import train

PART = re.compile(r"(parts|paid)/\w+/[0-9a-f]{32}\.parquet")


@dataclass(frozen=True)
class Reproduction:
    """`differences` gives each metric that came out otherwise, with its bundled and its new value."""

    run: Run
    differences: dict[str, tuple[Any, Any]]


def bundle(run: Run | Location, out: str | Path, *, bars: bool = False, store: Location = None) -> Path:
    """Pack a run's settings and metrics with its version's recipe, members, own data, replies and vectors.

    Bars are left out unless asked for, since few vendors allow passing them on. Features are computed again.
    """
    run, out = Run.open(run), Path(out)
    if out.exists():
        raise FeaturestoreError(f"{out} exists; choose a new name.")
    snapshot = run.snapshot(store)
    packed = [
        table for name, table in snapshot.manifest.tables.items() if table.keys != KEYS or (bars and name == "bars")
    ]
    with disk.replacing(out.resolve(), exclusive=True) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        archive.writestr("run.json", json.dumps(run.record | {"metrics": run.metrics}))
        archive.writestr("manifest.json", snapshot.manifest.to_json())
        for path in {part.path for table in packed for part in table.parts}:
            snapshot.store.files.open(path, partial(archive.write, arcname=path))
    return out


def reproduce(
    file: str | Path,
    *,
    source: Location = None,
    trust_code: bool = False,
    out: Location = None,
    store: Location = None,
    cache: Location = None,
    progress: Progress = SILENT,
) -> Reproduction:
    """Rebuild a bundle's dataset and train its model again, with no key. `source` gives bars that were left out."""
    opened = Store.open(store, cache)
    try:
        with zipfile.ZipFile(file) as archive:
            record = json.loads(archive.read("run.json"))
            require_format(record["format"], "The bundle")
            manifest = Manifest.from_json(archive.read("manifest.json").decode())
            if (record["code"] or ":" in record["model"] or manifest.recipe["plugins"]) and not trust_code:
                raise FeaturestoreError(
                    "This bundle holds Python code; read it in the zip's JSON files, then give --trust-code."
                )
            if manifest.table("bars").parts[0].path not in archive.namelist() and source is None:
                raise FeaturestoreError(
                    "This bundle has no bars; give --source, the file or service that it was built from."
                )
            _unpack(archive, manifest, opened)
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError) as error:
        raise FeaturestoreError(f"{file} is no whole bundle ({first_line(error)}); make it again.") from error

    name = f"{manifest.name[:60]}-{record['content'][:8]}"
    code = cache_folder(cache) / "code" if opened.files.remote else Path(opened.root, opened.folder(name), "code")
    plugins = [
        _saved(code, manifest.files[plugin]) if plugin in manifest.files else plugin
        for plugin in manifest.recipe["plugins"]
    ]
    if opened.head(name) is None:
        recipe = manifest.recipe | {"plugins": plugins, "source": "stored"}
        opened.commit(replace(manifest, name=name, version=1, origin=manifest.ref, recipe=recipe))
    snapshot = build(
        origin=f"{name}@1", name=name, source=source, fetch=False, store=opened.root, cache=cache, progress=progress
    )
    model = (
        f"{_saved(code, record['code'])}:{record['model'].rpartition(':')[2]}" if record["code"] else record["model"]
    )
    run = train(model, snapshot, out=out, progress=progress, **record["settings"])
    return Reproduction(run, changed_settings(record["metrics"], run.metrics))


def _unpack(archive: zipfile.ZipFile, manifest: Manifest, store: Store) -> None:
    """Only parts, only where parts belong, and only with the content that their names promise."""
    if not all(PART.fullmatch(part.path) for part in manifest.parts()):
        raise ValueError("it names a file that is no part")
    store.create()
    packed = {entry.filename: entry.file_size for entry in archive.infolist()}
    for part in manifest.parts():
        if part.path in packed:
            if packed[part.path] != part.bytes or hash_bytes(data := archive.read(part.path)) != part.hash:
                raise ValueError(f"{part.path} is altered")
            store.files.write(part.path, data)


def _saved(folder: Path, code: str) -> str:
    disk.write(path := folder / f"{hash_bytes(code.encode())}.py", code.encode())
    return str(path)
