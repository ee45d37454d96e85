"""What a model is: the dataset that it asks for, and how it is fitted and applied."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from featurestore import disk
from featurestore.datasets.dataset import Dataset
from featurestore.datasets.inputs import Input
from featurestore.datasets.labels import Label
from featurestore.errors import FeaturestoreError, unknown
from featurestore.evaluation.records import damaged_run_file
from featurestore.numeric.arrays import Array
from featurestore.progress import Progress
from featurestore.snapshot import Snapshot
from featurestore.training.needs import require_recipe
from featurestore.training.settings import NeuralSettings, Settings
from featurestore.training.targets import Target
from featurestore.training.validation import require_metric

Curve = list[dict[str, float]]
"""For each epoch or round, its `train` and `valid` loss."""


@dataclass(frozen=True)
class EnsembleFit:
    """One fit of an ensemble on one fold.

    Parameters
    ----------
    folder : Path
        Where its files go.
    seed : int
        Its random seed.
    target : Target
        The scaling of its labels.
    """

    folder: Path
    seed: int
    target: Target

    def write(self, name: str, data: bytes) -> None:
        """Save one of its files, so that a crash leaves it whole or absent."""
        disk.write(self.folder / name, data)

    def read(self, name: str) -> bytes:
        """The content of one of its files."""
        try:
            return (self.folder / name).read_bytes()
        except FileNotFoundError:
            raise self.damaged(name) from None

    def damaged(self, name: str) -> FeaturestoreError:
        """The error to raise if one of its files cannot be parsed."""
        return damaged_run_file(self.folder / name, self.folder.parents[1])


class Model:
    """The base of every model. A subclass gives `inputs`, `label`, `fit` and `predict`; for a network, see `Neural`.

    Attributes
    ----------
    name : str
        What runs and tables call it.
    Settings : type
        Its settings, with their defaults. It must use every one, except those that `unused_settings` names.
    libraries : tuple of str
        Installed packages whose versions can change a fit. Those that a user's file imports are found without this.
    recipe : str
        The shipped recipe that builds the columns it needs, for the error when they are missing.
    channel : int
        The column of the input `x` that a price label forecasts.
    by_date : bool
        Whether it looks across the symbols of a date.
    fixed_defaults : bool
        False if `parse_settings` chooses defaults by other settings. A run's title then lists all that were given.

    Examples
    --------
    >>> class Reversal(Model):
    ...     name = "reversal"
    ...     def inputs(self): return {"x": fs.Window(["log_return"], scale=None)}
    ...     def label(self): return fs.Return(self.settings.horizon)
    ...     def fit(self, train, valid, fit, progress): return []
    ...     def predict(self, dataset, fit): return -dataset.to_numpy()["x"][:, 0, 0]
    """

    name: ClassVar[str]
    Settings: ClassVar[type[Settings]] = Settings
    libraries: ClassVar[tuple[str, ...]] = ()
    recipe: str = ""
    channel = 0
    by_date = False
    fixed_defaults: ClassVar[bool] = True

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """The model with some settings changed. A setting that it does not have, or would ignore, is refused."""
        valid = {**cls.Settings.model_fields, **cls.parameter_names()}
        for name in given:
            if name in NeuralSettings.model_fields and name not in valid:
                raise FeaturestoreError(f"The model {cls.name} does not use the setting {name}; leave it out.")
            if name not in valid:
                raise unknown("setting", name, valid, f"the model {cls.name}")
        model = cls(cls.parse_settings(given))
        for name, reason in model.unused_settings().items():
            if given.get(name) is not None:
                raise FeaturestoreError(f"The model {cls.name} does not use {name} {reason}; leave it out.")
        if (metric := getattr(model.settings, "stop_on", "loss")) != "loss":
            require_metric(metric, model.label())
        return model

    @classmethod
    def parameter_names(cls) -> Mapping[str, str]:
        """For a model with the setting `parameters`: each name that its library takes, with its main spelling."""
        return {}

    @classmethod
    def applicable(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Those of some settings that the model would use, such as a study's shared ones or a saved run's."""
        valid = {*cls.Settings.model_fields, *cls.parameter_names()}
        known = {name: value for name, value in settings.items() if name in valid}
        unused = cls(cls.parse_settings(known)).unused_settings()
        return {name: value for name, value in known.items() if name not in unused}

    @classmethod
    def parse_settings(cls, given: Mapping[str, Any]) -> Any:
        """Validate some settings, and fill in the defaults of the others. A library's own go under `parameters`."""
        own = {name: value for name, value in given.items() if name in cls.Settings.model_fields}
        if (names := cls.parameter_names()) and isinstance(own.get("parameters", {}), Mapping):
            flat = {**own.get("parameters", {}), **{name: given[name] for name in given.keys() - own.keys()}}
            for name in flat.keys() - names.keys():
                raise unknown("parameter", name, names, f"the model {cls.name}")
            own["parameters"] = {names[name]: flat[name] for name in sorted(flat)}
            if len(own["parameters"]) < len(flat):
                raise FeaturestoreError(f"Two of {', '.join(sorted(flat))} are the same parameter; give only one.")
        return cls.Settings.parse(own, cls.name)

    def unused_settings(self) -> dict[str, str]:
        """The settings that have no effect given the others, each with the reason, such as "with ablation=1"."""
        return {"train_length": "without `walk`"} if self.settings.walk is None else {}

    def inputs(self) -> dict[str, Input]:
        """What each sample holds, by name, as `Snapshot.dataset` takes it."""
        raise NotImplementedError

    def label(self) -> Label:
        """What it learns to forecast."""
        raise NotImplementedError

    def input_names(self) -> list[str]:
        """The inputs that it forecasts from."""
        return list(self.inputs())

    @property
    def whole_dates(self) -> bool:
        """Whether it learns from whole dates, so that a subsample must not split one."""
        return self.by_date

    def fit(self, train: Dataset, valid: Dataset, fit: EnsembleFit, progress: Progress) -> Curve:
        """Train, and save with `fit.write` all that `predict` needs.

        Returns
        -------
        list of dict
            The `train` and `valid` loss of each step. It may be empty.
        """
        raise NotImplementedError

    def predict(self, dataset: Dataset, fit: EnsembleFit) -> Array:
        """Forecast the label from the files of one fit.

        Returns
        -------
        ndarray of shape [samples]
            In the label's units and in the order of `dataset.to_numpy()`; NaN for a sample that cannot be scored.
        """
        raise NotImplementedError

    def explain(
        self, snapshot: Snapshot, fold: Mapping[str, Any], fit: EnsembleFit
    ) -> dict[str, tuple[list[str], Array]]:
        """Square matrices for a report to draw, by title, each with the names of its rows."""
        return {}

    def gains(self, fit: EnsembleFit) -> dict[str, float]:
        """For a model that keeps such a count: each column's share of the gain in training, for a report."""
        return {}

    def dataset(self, snapshot: Snapshot) -> Dataset:
        """Its samples in a version. If columns are missing, the error gives the command that builds them."""
        with require_recipe(snapshot, self.recipe):
            return snapshot.dataset(self.inputs(), self.label())

    def subsample(self, dataset: Dataset, seed: int) -> Dataset:
        """At most `max_samples` samples, drawn at random; whole dates, for a model that looks across a date."""
        most, rng = self.settings.max_samples, np.random.default_rng(seed)
        if most is None or len(dataset) <= most:
            return dataset
        if not self.whole_dates and "ic" not in getattr(self.settings, "stop_on", ""):
            return dataset.only(np.sort(rng.choice(dataset.rows, most, replace=False)))
        times = dataset.index.time[dataset.rows]
        distinct = np.unique(times)
        kept = rng.permutation(distinct)[: max(1, len(distinct) * most // len(dataset))]
        return dataset.only(dataset.rows[np.isin(times, kept)])
