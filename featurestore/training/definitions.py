"""Whether the columns that a model reads still mean what they meant when it was trained.

A run records the facts that define each input column and each column behind it: a formula's text, a plug-in's code,
a prompt, an LLM, an encoder. New bars, new columns beside these, and new versions of libraries change none of them.
"""

import ast
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from featurestore.datasets.dataset import Dataset
from featurestore.errors import FeaturestoreError, some
from featurestore.evaluation.records import Run
from featurestore.fingerprints import read_code
from featurestore.hashing import hash_values
from featurestore.snapshot import Snapshot
from featurestore.store.manifest import Column, Manifest, is_link
from featurestore.training.model import Model

Facts = dict[str, str]
Located = tuple[str, Column]
# The keys of a table's lineage that say how texts are written or encoded. They define its columns in place of prose.
STEP_FACTS = ("template", "analyst", "request", "encoder", "revision", "pooling", "max_length")


def describe_inputs(dataset: Dataset) -> dict[str, Any]:
    """Describe what a dataset reads, as plain data for run.json.

    Returns
    -------
    dict
        `interval` is the length of a bar, `columns` lists each input's columns in order, and `definitions` has the
        facts of those columns and of all that they are computed from.
    """
    manifest, located = dataset.index.manifest, dataset.input_columns
    definitions: dict[str, Facts] = {}
    by_name = _columns_by_name(manifest)
    pending = [pair for pairs in located.values() for pair in pairs]
    while pending:
        table, column = pending.pop()
        if f"{table}.{column.name}" not in definitions:
            definitions[f"{table}.{column.name}"] = _facts(manifest, table, column)
            pending += _behind(manifest, by_name, table, column)
    columns = {name: [f"{table}.{column.name}" for table, column in pairs] for name, pairs in located.items()}
    return {"interval": manifest.market["interval"], "columns": columns, "definitions": definitions}


def require_same_inputs(run: Run, model: Model, dataset: Dataset) -> None:
    """Refuse to score a dataset whose columns are not defined as they were when the run was trained."""
    manifest = dataset.index.manifest
    if manifest.content() == run.record["content"]:
        return
    # Release 0.1.0 did not record the inputs, but it tagged the version, so they can be read from there.
    then = run.record.get("inputs") or describe_inputs(model.dataset(_trained_version(run, dataset)))
    if change := _first_change(then, describe_inputs(dataset)):
        raise FeaturestoreError(
            f"{manifest.ref} is not defined as {run.record['version']} was when this run was trained: {change}. "
            f"Train again, restore the definition, or give --at {run.record['version']}."
        )


def _trained_version(run: Run, dataset: Dataset) -> Snapshot:
    store = dataset.index.store
    with suppress(FeaturestoreError):
        return run.snapshot(store.root, store.cache)
    return run.snapshot(cache=store.cache)


def _first_change(then: dict[str, Any], now: dict[str, Any]) -> str | None:
    if then["interval"] != now["interval"]:
        return f"its bars are {now['interval']} long, not {then['interval']}"
    for name, before in then["columns"].items():
        if (after := now["columns"].get(name, [])) != before:
            added, gone = ([column for column in a if column not in b] for a, b in ((after, before), (before, after)))
            details = [f"{word} {some(columns)}" for word, columns in (("gained", added), ("lost", gone)) if columns]
            return f"the input {name} has {' and '.join(details) or 'its columns in another order'}"
    moved = {
        name.partition(".")[2]: facts for name, facts in now["definitions"].items() if name not in then["definitions"]
    }
    for name, before in then["definitions"].items():
        after = now["definitions"].get(name) or moved.get(name.partition(".")[2], {})
        for fact in (fact for fact in before if fact in after):
            if "".join(before[fact].split()) != "".join(after[fact].split()):
                shown = (
                    f" from `{before[fact]}` to `{after[fact]}`" if fact in ("definition", "analyst", "encoder") else ""
                )
                return f"the {fact} of {name} has changed{shown}"
    return None


def _behind(manifest: Manifest, by_name: dict[str, list[Located]], table: str, column: Column) -> list[Located]:
    """The stored columns that one is computed from. An indicator that is not stored is defined by its name."""
    if source := manifest.tables[table].source:
        columns = [other for other in manifest.tables[source].columns if not is_link(other)]
        named = {name.rpartition(".")[2] for name in column.inputs}
        return [(source, other) for other in [other for other in columns if other.name in named] or columns]
    found = [pair for name in column.inputs for pair in by_name.get(name, ())]
    # A formula that names another takes in its text, so only its definition shows that name, and not its inputs.
    mentioned = [pair for word in re.findall(r"\w+(?:\.\w+)?", column.definition) for pair in by_name.get(word, ())]
    return found + [
        (home, other) for home, other in mentioned if _pipeline(manifest, home) == _pipeline(manifest, table)
    ]


def _columns_by_name(manifest: Manifest) -> dict[str, list[Located]]:
    """Every column under each of its qualified names, and numbers also under their bare names."""
    found: dict[str, list[Located]] = {}
    for table, column in manifest.columns():
        for name in (f"{table}.{column.name}", *column.aliases, *([column.name] if column.kind == "number" else [])):
            found.setdefault(name, []).append((table, column))
    return found


def _pipeline(manifest: Manifest, table: str) -> str:
    """The name of the pipeline that made a table. In format 1 that was the table's own name."""
    return manifest.tables[table].lineage.get("pipeline", table)


def _facts(manifest: Manifest, table: str, column: Column) -> Facts:
    stored = manifest.tables[table]
    if table == "bars" or stored.grain == "event":  # These are given, not computed.
        return {}
    lineage = stored.lineage
    facts = {key: _text(lineage[key]) for key in STEP_FACTS if lineage.get(key) is not None}
    if "encoder" in facts:  # A table records these only where they are not the default.
        facts |= {"chunking": str(lineage.get("chunks", False)), "cropping": str(lineage.get("crop", False))}
    facts = (facts or {"definition": column.definition}) | {"unit": column.unit}
    return facts | (_plugin_facts(manifest, table, column) if "plug-ins" in lineage else {})


def _plugin_facts(manifest: Manifest, table: str, column: Column) -> Facts:
    """Hashes of the plug-in code behind a column. Docstrings and the file's other features do not count."""
    texts = {path: text for path, text in manifest.files.items() if path.endswith(".py")}
    pipeline, facts = _pipeline(manifest, table), {}
    for path, text in texts.items():
        features, classes = _definitions(text)
        if column.name in features and pipeline == "features":
            facts = {"definition": "a plug-in's function", "code": _digest(path, text, column.name)}
        elif pipeline in classes:
            options = manifest.recipe.get("tables", {}).get(table) or manifest.recipe.get(pipeline, {})
            code = _digest(path, text, classes[pipeline])
            facts = {"definition": "a plug-in's pipeline", "code": code, "configuration": hash_values(options)}
    if not facts:  # A feature that is made by a call, or a family of them, cannot be told from the rest of its file.
        made = [_digest(path, text) for path, text in texts.items() if "Family(" in text or "Feature(" in text]
        facts = {"code": hash_values(sorted(made))} if made else {}
    helpers = {path: text for path, text in texts.items() if facts and path not in manifest.recipe["plugins"]}
    return facts | {f"module {Path(path).name}": _digest(path, text) for path, text in helpers.items()}


@lru_cache(maxsize=64)
def _definitions(text: str) -> tuple[set[str], dict[str, str | None]]:
    """The names of a module's functions, and the texts that could name one of its pipelines.

    Each text comes with the class that assigns it, or with None if it is assigned outside a class or in several.
    """
    body = ast.parse(text.lstrip("\ufeff")).body
    names: dict[str, str | None] = {}
    for node in body:
        owner, lines = (node.name, node.body) if isinstance(node, ast.ClassDef) else (None, [node])
        assigned = [part for line in lines if isinstance(line, ast.Assign | ast.AnnAssign) for part in ast.walk(line)]
        for name in {part.value for part in assigned if isinstance(part, ast.Constant) and isinstance(part.value, str)}:
            names[name] = None if name in names else owner
    return {node.name for node in body if isinstance(node, ast.FunctionDef)}, names


@lru_cache(maxsize=1024)
def _digest(path: str, text: str, only: str | None = None) -> str:
    return read_code(path, only=[only] if only else (), text=text).files[Path(path).resolve()]


def _text(value: object) -> str:
    return value if isinstance(value, str) else hash_values(value)
