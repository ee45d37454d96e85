"""What a model is: the dataset that it asks for, and how it is fitted and applied."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from featurestore.builder.recipe import Options
from featurestore.datasets.dataset import Dataset
from featurestore.datasets.inputs import Input
from featurestore.datasets.labels import Direction, Label, Price
from featurestore.numeric.arrays import Array
from featurestore.progress import Progress
from featurestore.snapshot import Snapshot

Curve = list[dict[str, float]]
Length = int | str


class Settings(Options):
    """`valid` and `test` are first dates or shares. With `walk`, a test length, training walks forward instead."""

    horizon: int = Field(1, gt=0)
    start: str | None = None
    end: str | None = None
    valid: float | int | str = 0.2
    test: float | str = 0.2
    walk: Length | None = None
    train_length: Length | None = None
    embargo: int = Field(0, ge=0)
    max_samples: int | None = Field(None, gt=1)
    seed: int = Field(0, ge=0)
    seeds: int = Field(1, gt=0)
    epochs: int = Field(50, gt=0)
    patience: int = Field(10, gt=0)
    batch_size: int = Field(256, gt=0)
    lr: float = Field(1e-3, gt=0)
    weight_decay: float = Field(0, ge=0)
    clip: float | None = Field(None, gt=0)
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    mixed_precision: bool = True


@dataclass(frozen=True)
class Target:
    """Puts labels on the scale that a model learns on, and its outputs back.

    A price is measured within its own window, by column `channel` of `x`; other labels by the training rows.
    """

    channel: int | None = None
    shift: float = 0.0
    scale: float = 1.0

    @classmethod
    def fit(cls, train: Dataset, channel: int) -> "Target":
        label, outcome = train.loaded.label, train.loaded.outcome
        if isinstance(label, Price):
            return cls(channel)
        assert outcome
        values = outcome.value[train.rows].astype(float)
        return cls() if isinstance(label, Direction) else cls(None, float(values.mean()), float(values.std()) or 1.0)

    def encode(self, batch: Mapping[str, Any]) -> Any:
        shift, scale = self._of(batch)
        return ((batch["y"] - shift) / scale).clip(-20, 20)  # After a flat window, any move is a vast one.

    def decode(self, output: Any, batch: Mapping[str, Any]) -> Any:
        shift, scale = self._of(batch)
        return output * scale + shift

    def _of(self, batch: Mapping[str, Any]) -> tuple[Any, Any]:
        if self.channel is None:
            return self.shift, self.scale
        mean = batch["x_mean"][..., self.channel]
        return mean, batch["x_std"][..., self.channel] + 1e-7 * mean + 1e-30


@dataclass(frozen=True)
class Member:
    """One fit of an ensemble, on one fold: where its files go, and its seed."""

    folder: Path
    seed: int
    target: Target


class Model:
    """`recipe` names the shipped recipe that builds what it needs. `channel` is the column of `x` that it forecasts."""

    name: ClassVar[str]
    recipe: str = ""
    Settings: ClassVar[type[Settings]] = Settings
    channel = 0
    by_date = False

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        return cls(cls.Settings.parse(given, cls.name))

    def inputs(self) -> dict[str, Input]:
        raise NotImplementedError

    def label(self) -> Label:
        raise NotImplementedError

    def fit(self, train: Dataset, valid: Dataset, member: Member, progress: Progress) -> Curve:
        """Train, and leave in the member's folder all that `predict` needs."""
        raise NotImplementedError

    def predict(self, dataset: Dataset, member: Member) -> Array:
        """In the label's units, for `dataset.ordered`; NaN for a sample that this fit cannot score."""
        raise NotImplementedError

    def explain(
        self, snapshot: Snapshot, fold: Mapping[str, Any], member: Member
    ) -> dict[str, tuple[list[str], Array]]:
        """Square matrices for a report, by title, each with the names of its rows."""
        return {}

    def dataset(self, snapshot: Snapshot) -> Dataset:
        from featurestore.training.needs import require_recipe

        with require_recipe(snapshot, self.recipe):
            return snapshot.dataset(self.inputs(), self.label())

    def subsample(self, dataset: Dataset, seed: int) -> Dataset:
        """At most `max_samples` of them; whole dates, for a model that looks across a date."""
        most, rng = self.settings.max_samples, np.random.default_rng(seed)
        if most is None or len(dataset) <= most:
            return dataset
        if not self.by_date:
            return dataset.only(np.sort(rng.choice(dataset.rows, most, replace=False)))
        steps = dataset.index.step[dataset.rows]
        kept = rng.permutation(np.unique(steps))[: max(1, len(np.unique(steps)) * most // len(dataset))]
        return dataset.only(dataset.rows[np.isin(steps, kept)])
