"""Datasets described in a TOML file or by a model's name, and `fs.materialize`."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import featurestore
from featurestore.builder.recipe import Options
from featurestore.datasets import export
from featurestore.datasets.dataset import Dataset
from featurestore.errors import FeaturestoreError, first_line, unknown
from featurestore.progress import SILENT, Progress
from featurestore.snapshot import Snapshot
from featurestore.tomls import read_toml

INPUTS = ("Window", "Chart", "Graph", "Text", "ScaledWindow")
LABELS = ("Return", "LogReturn", "Direction", "Price", "Rank", "TripleBarrier", "Formula")


class Split(Options):
    valid: Any = None
    test: Any = None
    embargo: int = 0


class Spec(Options):
    inputs: dict[str, dict[str, Any]]
    label: dict[str, Any] | None = None
    split: dict[str, Any] | None = None


def materialize(
    spec: str | Path | Mapping[str, Any],
    snapshot: Snapshot | None = None,
    *,
    out: str | Path,
    format: str = "parquet",
    progress: Progress = SILENT,
) -> dict[str, Any]:
    """Write a dataset's splits as parquet, npy, hf or qlib, and return their card.

    `spec` is a TOML file, the same as a dictionary, a model's name, or datasets by split name (with no `snapshot`).
    """
    export.require_free(Path(out))
    if (
        isinstance(spec, Mapping)
        and spec
        and all(isinstance(part, Dataset) and name.isidentifier() for name, part in spec.items())
    ):
        return export.write(spec, out, format, progress)
    snapshot = snapshot or featurestore.load()
    if isinstance(spec, Mapping) or Path(spec).suffix or Path(spec).is_file():
        wanted = Spec.parse(spec if isinstance(spec, Mapping) else read_toml(Path(spec)), "spec")
        inputs = {name: made(table, INPUTS) for name, table in wanted.inputs.items()}
        dataset = snapshot.dataset(inputs, made(wanted.label, LABELS) if wanted.label else None)
        split = Split.parse(wanted.split, "split") if wanted.split else None
    else:
        from featurestore.training.registry import find_model

        model = find_model(str(spec)).of({})
        dataset, split = model.dataset(snapshot), Split(valid=model.settings.valid, test=model.settings.test)
    if split is None:
        return export.write({"all": dataset}, out, format, progress)
    names = ["train", *(name for name in ("valid", "test") if getattr(split, name) is not None)]
    parts = dataset.split(split.valid, split.test, embargo=split.embargo)
    return export.write(dict(zip(names, parts, strict=True)), out, format, progress)


def made(table: Mapping[str, Any], kinds: tuple[str, ...]) -> Any:
    """The input or label that a table describes by its `type` and its arguments.

    TOML has no null, so "none" is None.
    """
    arguments = {key: None if value == "none" else value for key, value in table.items()}
    by_name = {kind.lower(): kind for kind in kinds}
    if (name := str(arguments.pop("type", "")).lower().replace("_", "")) not in by_name:
        raise unknown("type", table.get("type", ""), by_name)
    kind = getattr(featurestore, by_name[name])
    for key in arguments.keys() - (parameters := inspect.signature(kind).parameters).keys():
        raise unknown("key", key, parameters, f"a {name}")
    try:
        return kind(**arguments)
    except TypeError as error:
        raise FeaturestoreError(
            f"A {name} takes {', '.join(parameters)} ({first_line(error)}); mend the spec."
        ) from error
