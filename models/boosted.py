"""LightGBM on any inputs, or on the ranks of chart-scaled windows."""

import json
import sys
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from pydantic import Field

from featurestore import Direction, FeaturestoreError, Vector, Window
from featurestore.plugin import (
    Array,
    Curve,
    Dataset,
    EnsembleFit,
    GeneralModel,
    GeneralSettings,
    Horizons,
    Input,
    Label,
    Progress,
    as_loss,
    each_label,
    first_line,
    scorer,
)

# LightGBM's parameters for its command line, for files and for its own clusters, and those that a run decides itself.
RESERVED = """config task data valid input_model output_model output_result convert_model convert_model_language
    forcedsplits_filename forcedbins_filename parser_config_file snapshot_freq save_binary header two_round label_column
    weight_column group_column ignore_column machines machine_list_filename num_machines local_listen_port time_out
    seed"""
RANKING_OBJECTIVES = ("lambdarank", "rank_xendcg")
GRADES = 5
GAINS_FILE = "gains.json"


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


@cache
def parameter_names() -> dict[str, str]:
    """Every spelling of LightGBM's parameters, with the main one. `device` is left to the networks."""
    aliases = load_lightgbm()[0].basic._ConfigAliases._get_all_param_aliases()
    spellings = {alias: name for name, own in aliases.items() if name not in RESERVED.split() for alias in own}
    return {alias: name for alias, name in spellings.items() if alias != "device"}


class TreeSettings(GeneralSettings):
    """`epochs` are boosting rounds, and `sampling` the share of rows and columns that each round sees.

    Each of `vectors` adds its first `components` principal components to the `columns`, which may then be empty.
    `parameters` go to LightGBM as they are. Each may also be given as a setting of its own.
    """

    vectors: tuple[str, ...] | str = ()
    components: int = Field(16, gt=0)
    leaves: int = Field(31, gt=1)
    sampling: float = Field(1, gt=0, le=1)
    horizon: Horizons = 5
    epochs: int = Field(500, gt=0)
    patience: int = Field(50, gt=0)
    stop_on: str = "loss"
    lr: float = Field(0.05, gt=0)
    parameters: dict[str, Any] = Field(default_factory=dict)


class Boosted(GeneralModel):
    """Gradient-boosted trees on the flattened inputs, with one booster for each label."""

    name = "lightgbm"
    libraries = ("lightgbm",)
    Settings: ClassVar[Any] = TreeSettings

    @classmethod
    def parameter_names(cls) -> Mapping[str, str]:
        return parameter_names()

    def default_label(self) -> str:
        return "rank"

    def window(self, columns: list[str]) -> Input:
        return Window(columns, scale=None, nulls="keep")

    def inputs(self) -> dict[str, Input]:
        inputs, given = super().inputs(), self.settings.vectors
        vectors = [name for name in (given.split(",") if isinstance(given, str) else given) if name]
        alone = bool(vectors) and self.settings.columns in ("", ()) and not self.settings.inputs
        left_out = self.default_inputs() if alone else {}
        return {name: spec for name, spec in inputs.items() if name not in left_out} | {
            f"vector{number}": Vector(name, mask=not alone, components=self.settings.components)
            for number, name in enumerate(vectors)
        }

    def flattened(self, batch: Mapping[str, Array]) -> Array:
        """Trees take a missing value as it is, so what a mask marks as missing becomes NaN."""
        missing = {
            name: np.where(batch[f"{name}_mask"].T, batch[name].T, np.nan).T
            for name in self.input_names()
            if f"{name}_mask" in batch
        }
        return super().flattened({**batch, **missing})

    def unused_settings(self) -> dict[str, str]:
        same = {
            "leaves": "num_leaves",
            "lr": "learning_rate",
            "epochs": "num_iterations",
            "patience": "early_stopping_round",
        }
        replaced = {ours: f"beside {theirs}" for ours, theirs in same.items() if theirs in self.settings.parameters}
        replaced |= {} if self.settings.vectors else {"components": "without `vectors`"}
        return super().unused_settings() | replaced

    @property
    def whole_dates(self) -> bool:
        return self.settings.parameters.get("objective") in RANKING_OBJECTIVES

    def fit(self, train: Dataset, valid: Dataset, fit: EnsembleFit, progress: Progress) -> Curve:
        lightgbm, parts, curves = load_lightgbm()[0], (train, valid), []
        batches = [part.values(part.ordered) for part in parts]
        matrices = list(map(self.flattened, batches))
        for number, label in enumerate(each_label(self.label())):
            sets = []
            for part, batch, x in zip(parts, batches, matrices, strict=True):
                y, dates = fit.target.encode(batch).reshape(len(x), -1)[:, number], None
                if self.whole_dates:
                    y, dates = _grades(part, y)
                sets.append(lightgbm.Dataset(x, y, weight=self.weights(batch), group=dates))
            try:
                booster, curve = self._boost(
                    sets, self._parameters(label, fit.seed, matrices[0].shape), None if number else valid, fit, progress
                )
            except lightgbm.basic.LightGBMError as error:
                raise FeaturestoreError(
                    f"LightGBM refused to train ({first_line(error)}); check its parameters."
                ) from None
            fit.write(_model_file(number), booster.model_to_string().encode())
            curves.append(curve)
            if not number:
                gains = defaultdict[str, float](float)
                for name, gain in zip(self.feature_names(train), booster.feature_importance("gain"), strict=True):
                    gains[name] += float(gain)
                fit.write(GAINS_FILE, json.dumps(gains).encode())
        return curves[0]

    def predict(self, dataset: Dataset, fit: EnsembleFit) -> Array:
        lightgbm, threads = load_lightgbm()
        x, outputs = self.flattened(dataset.values(dataset.ordered)), []
        for name in map(_model_file, range(len(each_label(self.label())))):
            if not (text := fit.read(name)).rstrip().endswith((b"pandas_categorical:null", b"pandas_categorical:[]")):
                raise fit.damaged(name)  # LightGBM aborts the process on a file that was cut short.
            outputs.append(lightgbm.Booster(model_str=text.decode()).predict(x, **threads) if len(x) else np.zeros(0))
        return fit.target.decode(np.column_stack(outputs) if outputs[1:] else outputs[0], {})

    def gains(self, fit: EnsembleFit) -> dict[str, float]:
        gains = json.loads(fit.read(GAINS_FILE)) if (fit.folder / GAINS_FILE).exists() else {}
        total = sum(gains.values())
        return {name: gain / total for name, gain in gains.items() if gain}

    def default_parameters(self, samples: int, features: int) -> dict[str, Any]:
        """LightGBM's parameters that a subclass starts from, for a training matrix of this shape."""
        return {}

    def _parameters(self, label: Label, seed: int, shape: tuple[int, ...]) -> dict[str, Any]:
        settings = self.settings
        return {
            "objective": "binary" if isinstance(label, Direction) else "regression",
            "num_leaves": settings.leaves,
            "learning_rate": settings.lr,
            "num_iterations": settings.epochs,
            "early_stopping_round": settings.patience,
            "feature_fraction": settings.sampling,
            "bagging_fraction": settings.sampling,
            "bagging_freq": 1,
            "deterministic": True,
            "force_col_wise": not settings.parameters.get("force_row_wise"),
            "verbosity": -1,
            **self.default_parameters(*shape),
            **settings.parameters,
            **load_lightgbm()[1],
            "seed": seed,
        }

    def _boost(
        self, sets: list[Any], parameters: dict[str, Any], valid: Dataset | None, fit: EnsembleFit, progress: Progress
    ) -> tuple[Any, Curve]:
        """Add trees until validation stops improving: by `stop_on` if `valid` is given, and else by the loss."""
        lightgbm, metric = load_lightgbm()[0], self.settings.stop_on
        measure = scorer(metric, valid) if valid and metric != "loss" else None
        rounds, patience = parameters.pop("num_iterations"), parameters.pop("early_stopping_round")
        booster = lightgbm.Booster(parameters, sets[0]._update_params(parameters))
        curve: list[dict[str, Any]] = []
        losses: list[float] = []
        booster.add_valid(sets[1]._update_params(parameters).set_reference(sets[0]), "valid")
        shift, scale = (np.ravel(value)[0] for value in (fit.target.shift, fit.target.scale))

        def chosen_metric(output: Array, _: Any) -> tuple[str, float, bool]:
            assert measure
            return metric, measure(output * scale + shift), False

        with progress.stage("rounds", rounds) as advance:
            while len(curve) < rounds and not (losses and 0 < patience < len(losses) - np.argmin(losses)):
                booster.update()
                found = booster.eval_valid(chosen_metric if measure else None)
                (_, _, value, higher_is_better, *_), last = found[0], float(found[-1][2])
                step: dict[str, Any] = {"train": booster.eval_train()[0][2], "valid": value}
                curve.append(step | ({metric: None if np.isnan(last) else last} if measure else {}))
                losses.append(as_loss(metric, last) if measure else -value if higher_is_better else value)
                advance(1)
        booster.best_iteration = int(np.argmin(losses)) + 1
        return booster, curve


def _model_file(number: int) -> str:
    return f"model-{number + 1}.txt" if number else "model.txt"


def _grades(samples: Dataset, y: Array) -> tuple[Array, Array]:
    """What a ranking objective needs: each label's fifth within its date, and how many samples each date has."""
    dates = pd.Series(y).groupby(samples.index.moment[samples.ordered])
    return ((dates.rank() - 0.5) / dates.transform("size") * GRADES).to_numpy().astype(int), dates.size().to_numpy()


class ScaledTreeSettings(TreeSettings):
    windows: bool = True
    embargo: int = 10


class ScaledTrees(Boosted):
    """Trees on the ranks of chart-scaled windows and ten base features; with `windows` off, on the latter alone."""

    name, recipe = "scaled-trees", "scaled"
    Settings = ScaledTreeSettings

    def unused_settings(self) -> dict[str, str]:
        replaced = self.settings.columns or self.settings.inputs
        return super().unused_settings() | ({"windows": "beside `columns` or `inputs`"} if replaced else {})

    def default_inputs(self) -> dict[str, Input]:
        return {"x": self.window(["scaled_ranks.*" if self.settings.windows else "scaled_ranks.rank_base_*"])}
