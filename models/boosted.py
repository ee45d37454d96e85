"""LightGBM on any stored columns, or on the ranks of chart-scaled windows."""

import sys
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from featurestore import FeaturestoreError, Rank, Return, Vector, Window
from featurestore.plugin import Array, Batch, Curve, Dataset, EnsembleFit, Input, Label, Model, Progress, Settings

MODEL_FILE = "model.txt"


def load_lightgbm() -> tuple[Any, dict[str, int]]:
    """Import LightGBM, and return it with the parameters that every call to it must have.

    On macOS, LightGBM and torch each bring an OpenMP runtime, and a process with both crashes unless LightGBM stays
    on one thread. torch may be imported later, so the limit holds there always.
    """
    try:
        import lightgbm
    except OSError as error:
        cure = "run `brew install libomp`" if sys.platform == "darwin" else "install your system's libgomp"
        raise FeaturestoreError(f"LightGBM cannot be loaded, most likely for lack of OpenMP; {cure}.") from error
    if sys.platform != "darwin":
        return lightgbm, {}
    lightgbm.basic._LIB.LGBM_SetMaxThreads(1)  # Loading a saved model takes no parameters.
    return lightgbm, {"num_threads": 1}


class TreeSettings(Settings):
    """`epochs` are boosting rounds, and `sampling` the share of rows and columns that each round sees."""

    leaves: int = Field(31, gt=1)
    sampling: float = Field(1, gt=0, le=1)
    horizon: int = 5
    epochs: int = Field(500, gt=0)
    patience: int = Field(50, gt=0)
    lr: float = Field(0.05, gt=0)


class BoostedSettings(TreeSettings):
    """Each of `vectors` adds its first `components` principal components to the `columns`, which may be empty."""

    columns: tuple[str, ...] | str = "indicators.*"
    vectors: tuple[str, ...] | str = ()
    components: int = Field(16, gt=0)
    label: Literal["rank", "return"] = "rank"


class Boosted(Model):
    """Gradient-boosted trees on the latest value of some columns."""

    name = "lightgbm"
    libraries = ("lightgbm",)
    Settings: ClassVar[Any] = BoostedSettings

    def inputs(self) -> dict[str, Input]:
        columns, vectors = _names(self.settings.columns), _names(self.settings.vectors)
        inputs: dict[str, Input] = {"x": Window(columns, scale=None, nulls="keep")} if columns or not vectors else {}
        for number, name in enumerate(vectors):
            inputs[f"vector{number}"] = Vector(name, mask=bool(columns), components=self.settings.components)
        return inputs

    def unused_settings(self) -> dict[str, str]:
        unused = {} if getattr(self.settings, "vectors", ()) else {"components": "without `vectors`"}
        return super().unused_settings() | unused

    def label(self) -> Label:
        return (Rank if self.settings.label == "rank" else Return)(self.settings.horizon)

    def fit(self, train: Dataset, valid: Dataset, fit: EnsembleFit, progress: Progress) -> Curve:
        lightgbm, threads = load_lightgbm()
        settings = self.settings
        history: dict[str, Any] = {}
        sets = [
            lightgbm.Dataset(self._matrix(batch), fit.target.encode(batch))
            for batch in map(Dataset.to_numpy, (train, valid))
        ]
        parameters = {
            "objective": "l2",
            "num_leaves": settings.leaves,
            "learning_rate": settings.lr,
            "seed": fit.seed,
        }
        parameters |= {"feature_fraction": settings.sampling, "bagging_fraction": settings.sampling, "bagging_freq": 1}
        parameters |= {"deterministic": True, "force_col_wise": True, "verbosity": -1, **threads}
        with progress.stage("rounds", settings.epochs) as advance:
            callbacks = [
                lightgbm.early_stopping(settings.patience, verbose=False),
                lightgbm.record_evaluation(history),
                lambda _: advance(1),
            ]
            booster = lightgbm.train(
                parameters, sets[0], settings.epochs, sets, ["train", "valid"], callbacks=callbacks
            )
        fit.write(MODEL_FILE, booster.model_to_string().encode())
        return [{"train": a, "valid": b} for a, b in zip(history["train"]["l2"], history["valid"]["l2"], strict=True)]

    def predict(self, dataset: Dataset, fit: EnsembleFit) -> Array:
        lightgbm, threads = load_lightgbm()
        text = fit.read(MODEL_FILE)
        if not text.rstrip().endswith((b"pandas_categorical:null", b"pandas_categorical:[]")):
            raise fit.damaged(MODEL_FILE)  # LightGBM aborts the process on a file that was cut short.
        if not len(dataset):
            return np.zeros(0)
        booster = lightgbm.Booster(model_str=text.decode())
        return fit.target.decode(booster.predict(self._matrix(dataset.to_numpy()), **threads), {})

    def _matrix(self, batch: Batch) -> Array:
        """Put the inputs side by side, as (samples, features). The components of a missing vector are NaN."""
        blocks = [
            batch[name][:, 0] if name == "x" else np.where(np.c_[batch.get(f"{name}_mask", True)], batch[name], np.nan)
            for name in self.inputs()
        ]
        return np.hstack(blocks) if blocks[1:] else blocks[0]


def _names(given: tuple[str, ...] | str) -> list[str]:
    return [name for name in (given.split(",") if isinstance(given, str) else given) if name]


class ScaledTreeSettings(TreeSettings):
    windows: bool = True
    embargo: int = 10


class ScaledTrees(Boosted):
    """Trees on the ranks of chart-scaled windows and ten base features; with `windows` off, on the latter alone."""

    name, recipe = "scaled-trees", "scaled"
    Settings = ScaledTreeSettings

    def inputs(self) -> dict[str, Input]:
        return {
            "x": Window(
                ["scaled_ranks.*" if self.settings.windows else "scaled_ranks.rank_base_*"], scale=None, nulls="keep"
            )
        }

    def label(self) -> Label:
        return Rank(self.settings.horizon)
