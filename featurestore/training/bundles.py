"""`bundle` and `reproduce`: a run as one zip file, from which an empty folder gives the same metrics."""

import json
import os
import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from featurestore import disk
from featurestore.builder.api import build
from featurestore.errors import FeaturestoreError, damaged_part, first_line
from featurestore.evaluation.records import RECORD_KEYS, Run
from featurestore.formats import require_format
from featurestore.hashing import hash_bytes, hash_values
from featurestore.locations import Location
from featurestore.progress import SILENT, Progress
from featurestore.store.checksums import verify_file
from featurestore.store.history import changed_settings
from featurestore.store.manifest import Manifest, Part
from featurestore.store.parts import encode, read_parts
from featurestore.store.versions import Store
from featurestore.training.registry import find_model
from featurestore.training.runs import train

PART = re.compile(r"(parts|paid)/\w+/[0-9a-f]{32}\.parquet")
# These hold bars that were set aside or corrected. No feature reads them, so a bundle without bars has them empty.
VENDOR_ROWS = ("faults", "corrections")


@dataclass(frozen=True)
class Reproduction:
    """What `reproduce` found.

    Attributes
    ----------
    run : Run
        The new run.
    differences : dict
        Each metric that came out otherwise, with its bundled and its new value.
    libraries : dict
        Each library whose version differs, with its bundled and its present version.
    """

    run: Run
    differences: dict[str, tuple[Any, Any]]
    libraries: dict[str, tuple[Any, Any]]


def bundle(
    run: Run | Location, out: str | Path, *, bars: bool = False, store: Location = None, cache: Location = None
) -> Path:
    """Pack a run's settings, code and metrics with what is needed to build its data again.

    Tables that have a row for each bar are computed again, so they are left out. All others are packed: members,
    events, and the results of costly steps, such as replies and vectors.

    Parameters
    ----------
    run : Run, str or Path
        The run, or its folder.
    out : str or Path
        The zip file to write. It must not exist.
    bars : bool
        Pack the bars too, with those that were set aside or corrected. Few vendors allow passing them on.
    store, cache : str or Path, optional
        Where the run's version is, if it has moved.

    Returns
    -------
    Path
        `out`.

    Examples
    --------
    >>> fs.bundle("runs/first", "first.zip", bars=True).name
    'first.zip'
    """
    run, out = Run.open(run), Path(out)
    if out.exists():
        raise FeaturestoreError(f"{out} exists; choose a new name.")
    if "object" in run.record and not run.record["code"]:
        raise FeaturestoreError(
            "This run's model was given as an object that no file defines, so it cannot be packed; "
            "train it from a class at the top level of a .py file."
        )
    snapshot = run.snapshot(store, cache)
    files, tables = snapshot.store.files, snapshot.manifest.tables
    manifest = json.loads(files.read(snapshot.store.manifest_key(snapshot.name, snapshot.version)) or b"")
    emptied = [] if bars else [name for name in VENDOR_ROWS if name in tables]
    packed = [table for name, table in tables.items() if table.grain != "bar" and name not in emptied]
    packed += [tables["bars"]] if bars else []
    with disk.replacing(out.resolve(), exclusive=True) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name in emptied:
            data = memoryview(encode(read_parts(snapshot.store, tables[name].parts[:1]).schema.empty_table()))
            empty = Part(f"parts/{name}/{hash_bytes(data)}.parquet", 0, len(data))
            archive.writestr(empty.path, bytes(data))
            manifest["tables"][name]["parts"] = [{"path": empty.path, "rows": 0, "bytes": empty.bytes}]
        archive.writestr("run.json", json.dumps(run.record | {"metrics": run.metrics}))
        archive.writestr("manifest.json", json.dumps(manifest))
        for part in {part.path: part for table in packed for part in table.parts}.values():
            try:
                files.open(part.path, partial(_pack, archive, part))
            except FileNotFoundError:
                raise damaged_part(part.path, "missing") from None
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
    """Build a bundle's dataset and train its model again, with no key and no payment, and compare the metrics.

    Parameters
    ----------
    file : str or Path
        The bundle.
    source : str or Path, optional
        The file or service that gives the bars, if the bundle has none.
    trust_code : bool
        Run the plug-ins and the network that the bundle holds. Without it, such a bundle is refused.
    out : str or Path, optional
        The new run's folder.
    store, cache : str or Path, optional
        Where to build the dataset.
    progress : Progress
        Where to report progress.

    Returns
    -------
    Reproduction

    Examples
    --------
    >>> fs.reproduce("first.zip", store="empty").differences
    {}
    """
    opened = Store.open(store, cache)
    record, manifest = _unpack(file, opened, has_source=source is not None, trust_code=trust_code)
    name = f"{manifest.name[:60]}-{record['content'][:8]}"
    code = opened.cache / "code" if opened.files.remote else Path(opened.root, opened.folder(name), "code")
    plugins = [_saved_plugin(code, plugin, manifest.files) for plugin in manifest.recipe["plugins"]]
    if opened.head(name) is None:
        recipe = manifest.recipe | {"plugins": plugins, "source": "stored"}
        opened.commit(replace(manifest, name=name, version=1, origin=manifest.ref, recipe=recipe))
    snapshot = build(
        origin=f"{name}@1", name=name, source=source, fetch=False, store=opened.root, cache=cache, progress=progress
    )
    model = record["model"]
    if record["code"]:
        model = f"{_saved_module(code, record['code'], record.get('helpers', {}))}:{model.rpartition(':')[2]}"
    run = train(model, snapshot, out=out, progress=progress, **find_model(model).applicable(record["settings"]))
    # An earlier release measured fewer things, and some that are now left out.
    shared = record["metrics"].keys() & run.metrics.keys()
    bundled, found = ({key: metrics[key] for key in sorted(shared)} for metrics in (record["metrics"], run.metrics))
    libraries = changed_settings(record.get("libraries", run.record["libraries"]), run.record["libraries"])
    return Reproduction(run, changed_settings(bundled, found), libraries)


def _pack(archive: zipfile.ZipFile, part: Part, path: str) -> None:
    verify_file(path, part)
    archive.write(path, arcname=part.path)


def _unpack(file: str | Path, store: Store, *, has_source: bool, trust_code: bool) -> tuple[dict[str, Any], Manifest]:
    """Check a bundle, put its parts in the store, and return its run's record and its manifest."""
    try:
        with zipfile.ZipFile(file) as archive:
            record = json.loads(archive.read("run.json"))
            require_format(record["format"], "The bundle")
            if missing := {*RECORD_KEYS, "metrics"} - record.keys():
                raise ValueError(f"its run.json lacks {min(missing)}")
            manifest = Manifest.from_json(archive.read("manifest.json").decode())
            if (record["code"] or ":" in record["model"] or manifest.recipe["plugins"]) and not trust_code:
                raise FeaturestoreError(
                    "This bundle holds Python code; read it in the zip's JSON files, then give --trust-code."
                )
            if manifest.table("bars").parts[0].path not in archive.namelist() and not has_source:
                raise FeaturestoreError(
                    "This bundle has no bars; give --source, the file or service that it was built from."
                )
            _store_parts(archive, manifest, store)
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError) as error:
        raise FeaturestoreError(f"{file} is no whole bundle ({first_line(error)}); make it again.") from error
    return record, manifest


def _store_parts(archive: zipfile.ZipFile, manifest: Manifest, store: Store) -> None:
    """A bundle may come from anyone, so only parts are written, and only if their content matches their name."""
    if not all(PART.fullmatch(part.path) for part in manifest.parts()):
        raise ValueError("it names a file that is no part")
    store.create()
    packed = {entry.filename: entry.file_size for entry in archive.infolist()}
    for part in manifest.parts():
        if part.path in packed:
            if packed[part.path] != part.bytes or hash_bytes(data := archive.read(part.path)) != part.hash:
                raise ValueError(f"{part.path} is altered")
            store.files.write(part.path, data)


def _saved_plugin(folder: Path, plugin: str, files: Mapping[str, str]) -> str:
    """Save a plug-in's file and the modules that were stored with it. An installed plug-in keeps its name."""
    if plugin not in files:
        return plugin
    modules = {path: text for path, text in files.items() if path.endswith(".py") and path != plugin}
    helpers = {Path(os.path.relpath(path, Path(plugin).parent)).as_posix(): text for path, text in modules.items()}
    return _saved_module(folder, files[plugin], helpers)


def _saved_module(folder: Path, code: str, helpers: Mapping[str, str]) -> str:
    """Write a module into a folder of its own, with those of its helpers that lay in or under its folder."""
    home = folder / hash_values(code, helpers)
    for name, text in helpers.items():
        if not (relative := PurePosixPath(name)).is_absolute() and ".." not in relative.parts and "\\" not in name:
            disk.write(home / relative, text.encode())
    disk.write(path := home / f"{hash_bytes(code.encode())}.py", code.encode())
    return str(path)
