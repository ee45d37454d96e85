"""Datasets described in a TOML file or by a model's name, and `fs.materialize`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import featurestore
from featurestore.builder.plugins.options import Options
from featurestore.config import read_toml
from featurestore.datasets import export
from featurestore.datasets.dataset import Dataset
from featurestore.errors import FeaturestoreError, first_line, unknown
from featurestore.progress import SILENT, Progress
from featurestore.signatures import parameters_of
from featurestore.snapshot import Snapshot

INPUTS = ("Window", "Chart", "Graph", "Text", "Vector", "Field", "ScaledWindow")
LABELS = ("Return", "LogReturn", "Direction", "Price", "Rank", "TripleBarrier", "Formula")


class Split(Options):
    """The `split` table of a spec: the arguments of `Dataset.split`."""

    valid: Any = None
    test: Any = None
    embargo: int = 0


class Spec(Options):
    """A dataset described as data. Each input and the label is a table of its `type` and its arguments."""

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
    """Write a dataset's splits as files for other tools, in a folder that appears whole or not at all.

    Parameters
    ----------
    spec : str, Path or mapping
        A TOML file of `inputs`, `label` and `split`, the same as a dictionary, a model's name, or datasets by the
        names of their splits.
    snapshot : Snapshot, optional
        The version to read. By default, the store's only dataset.
    out : str or Path
        A new or empty folder.
    format : {"parquet", "npy", "hf", "qlib"}
        The layout of the files.
    progress : Progress
        Receives the progress of the export.

    Returns
    -------
    dict
        The card, which is also written as `card.json`: the version, definitions, split dates, scalers and checksums.

    Examples
    --------
    >>> fs.materialize({"train": train, "test": test}, out="export")["splits"]["test"]["samples"]
    5000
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
        inputs = {name: from_table(table, INPUTS) for name, table in wanted.inputs.items()}
        dataset = snapshot.dataset(inputs, from_table(wanted.label, LABELS) if wanted.label else None)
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


def from_table(table: Mapping[str, Any], kinds: tuple[str, ...]) -> Any:
    """Make the input or label that a table describes by its `type` and its arguments.

    TOML has no null, so "none" stands for None.
    """
    arguments = {key: None if value == "none" else value for key, value in table.items()}
    by_name = {kind.lower(): kind for kind in kinds}
    if (name := str(arguments.pop("type", "")).lower().replace("_", "")) not in by_name:
        raise unknown("type", table.get("type", ""), by_name)
    kind = getattr(featurestore, by_name[name])
    for key in arguments.keys() - (parameters := parameters_of(kind)).keys():
        raise unknown("key", key, parameters, f"a {name}")
    try:
        return kind(**arguments)
    except TypeError as error:
        raise FeaturestoreError(
            f"A {name} takes {', '.join(parameters)} ({first_line(error)}); mend the spec."
        ) from error
