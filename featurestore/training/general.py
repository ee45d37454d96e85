"""General models: those whose inputs, labels and sample weights are the user's choice, made through settings."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import AfterValidator, field_validator

import featurestore
from featurestore.datasets.dataset import Dataset
from featurestore.datasets.inputs import Input, Window
from featurestore.datasets.labels import Direction, Entry, Label, LogReturn, Rank, Return
from featurestore.errors import FeaturestoreError, unknown
from featurestore.numeric.arrays import Array
from featurestore.training.model import Model
from featurestore.training.settings import Settings
from featurestore.training.targets import Labels, ZScore

LABELS = {"return": Return, "log_return": LogReturn, "rank": Rank, "zscore": ZScore, "direction": Direction}
WEIGHT = "weight"


def _positive(horizons: int | tuple[int, ...]) -> int | tuple[int, ...]:
    if horizons == () or np.min(horizons) < 1:
        raise ValueError("a horizon is at least 1")
    return horizons


Horizons = Annotated[int | tuple[int, ...], AfterValidator(_positive)]


class GeneralSettings(Settings):
    """What a general model reads and learns, beside the settings of `Settings`.

    Parameters
    ----------
    columns : str or sequence of str, optional
        Number columns, or patterns such as "alpha158.*". Their latest values are the input `x`.
    inputs : dict of str to Input, optional
        Any inputs, as `Snapshot.dataset` takes them, in place of `columns`.
    label : str, Label or list of Label, optional
        "return", "log_return", "rank", "zscore" or "direction", made from the next three settings; or whole labels.
    horizon : int or sequence of int
        With several, the model learns the label at each.
    entry : {"close", "next_open", "next_close"}
        Where the label's return starts.
    dead_zone : float or (float, float), optional
        For a direction: the returns that count as neither a rise nor a fall.
    weight : str, optional
        A number column that gives each training sample's weight. A null counts as 0.
    """

    columns: tuple[str, ...] | str | None = None
    inputs: dict[str, Any] | None = None
    label: Any = None
    horizon: Horizons = 1  # type: ignore[assignment]
    entry: Entry = "close"
    dead_zone: float | tuple[float, float] | None = None
    weight: str | None = None

    @field_validator("inputs", "label", mode="before")
    @classmethod
    def _as_plain_data(cls, value: Any) -> Any:
        return to_data(value)


def to_data(value: Any) -> Any:
    """Inputs and labels as JSON data, each a table of its `type` and its arguments, as in a spec file."""
    if isinstance(value, Mapping):
        return {key: to_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_data(item) for item in value]
    if not isinstance(value, Input | Label):
        return value
    kind = type(value).__name__
    if getattr(featurestore, kind, None) is not type(value):
        raise FeaturestoreError(f"{kind} cannot be saved as a setting; make it an attribute of your model's class.")
    return {"type": kind} | {field.name: to_data(getattr(value, field.name)) for field in dataclasses.fields(value)}  # type: ignore[arg-type]


def from_data(table: Any, base: type) -> Any:
    """The input or label that `to_data` described."""
    kind = getattr(featurestore, str(table.get("type")), None) if isinstance(table, Mapping) else None
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise FeaturestoreError(f"{table!r} is no {base.__name__.lower()}; write one like fs.Window or fs.Return.")
    try:
        return kind(**{key: value for key, value in table.items() if key != "type"})
    except TypeError as error:
        raise FeaturestoreError(f"{kind.__name__} cannot be made from {table!r} ({error}); mend its keys.") from None


class GeneralModel(Model):
    """A model that reads and learns what its `GeneralSettings` say. A subclass gives the defaults.

    Attributes
    ----------
    settings : GeneralSettings
        What to read and to learn. `default_inputs` and `default_label` apply where these say nothing.
    """

    Settings: ClassVar[type[Settings]] = GeneralSettings

    def default_inputs(self) -> dict[str, Input]:
        """What it reads if neither `columns` nor `inputs` is given."""
        return {"x": self.window(["indicators.*"])}

    def default_label(self) -> str | Label | list[Label]:
        """What it learns if `label` is not given."""
        return "return"

    def column_inputs(self, columns: list[str]) -> dict[str, Input]:
        """The inputs that it makes of the setting `columns`."""
        return {"x": self.window(columns)}

    def window(self, columns: list[str]) -> Input:
        """How it reads `columns`: standardised on the training rows, with 0 for a null."""
        return Window(columns, clip=5, nulls="mask")

    def unused_settings(self) -> dict[str, str]:
        unused, label = super().unused_settings(), self.settings.label or self.default_label()
        if self.settings.inputs:
            unused["columns"] = "beside `inputs`"
        if label != "direction":
            unused["dead_zone"] = "unless its label is 'direction'"
        if not isinstance(label, str):
            reason = "since the `label` is given whole" if self.settings.label else "since its class fixes the `label`"
            unused |= dict.fromkeys(["horizon", "entry", "dead_zone"], reason)
        return unused

    def inputs(self) -> dict[str, Input]:
        columns, given = self.settings.columns, self.settings.inputs
        if given:
            inputs = {name: from_data(table, Input) for name, table in given.items()}
        elif columns:
            listed = [name.strip() for name in columns.split(",")] if isinstance(columns, str) else list(columns)
            inputs = self.column_inputs(listed)
        else:
            inputs = self.default_inputs()
        if not self.settings.weight:
            return inputs
        if WEIGHT in inputs:
            raise FeaturestoreError("The name `weight` is taken by the samples' weights; rename that input.")
        return inputs | {WEIGHT: Window([self.settings.weight], scale=None, nulls="keep")}

    def label(self) -> Label:
        settings, label = self.settings, self.settings.label or self.default_label()
        if not isinstance(label, str):
            listed = label if isinstance(label, list | tuple) else [label]
            return Labels.of([item if isinstance(item, Label) else from_data(item, Label) for item in listed])
        if label not in LABELS:
            raise unknown("label", label, LABELS)
        zone = {"dead_zone": settings.dead_zone} if label == "direction" else {}
        horizons = np.atleast_1d(settings.horizon).tolist()
        return Labels.of([LABELS[label](horizon, entry=settings.entry, **zone) for horizon in horizons])

    def input_names(self) -> list[str]:
        """The inputs that it forecasts from, which the samples' weights are not."""
        return [name for name in self.inputs() if not (self.settings.weight and name == WEIGHT)]

    def flattened(self, batch: Mapping[str, Array]) -> Array:
        """A batch's inputs side by side, as a matrix [samples, features]."""
        parts = [batch[name].reshape(len(batch[name]), math.prod(batch[name].shape[1:])) for name in self.input_names()]
        return np.hstack(parts, dtype=np.float32) if parts[1:] else parts[0].astype(np.float32, copy=False)

    def feature_names(self, dataset: Dataset) -> list[str]:
        """A name for each column of `flattened`: its column's for a window, and its input's for anything else."""
        names, batch = [], dataset.values(dataset.rows[:1])
        for name in self.input_names():
            columns = getattr(dataset.loaded.readers[name], "columns", [name])
            names += [f"{name}.{column}" if name not in ("x", column) else column for column in columns] * (
                batch[name].size // len(columns)
            )
        return names

    def weights(self, batch: Mapping[str, Any]) -> Any:
        """A batch's sample weights [samples], as an array or a tensor; None without the setting `weight`."""
        if not self.settings.weight:
            return None
        weights = batch[WEIGHT][:, 0, 0] + 0
        weights[weights != weights] = 0
        if (weights < 0).any():
            raise FeaturestoreError(f"The weight {self.settings.weight} is negative for some samples; use abs() of it.")
        return weights
