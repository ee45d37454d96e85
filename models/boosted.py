"""LightGBM on any stored columns, or on the ranks of chart-scaled windows."""

from typing import Any, ClassVar, Literal

from pydantic import Field

from featurestore import disk
from featurestore.datasets.dataset import Dataset
from featurestore.datasets.inputs import Input, Window
from featurestore.datasets.labels import Label, Rank, Return
from featurestore.numeric.arrays import Array
from featurestore.progress import Progress
from featurestore.training.model import Curve, Member, Model, Settings


class TreeSettings(Settings):
    """`epochs` are boosting rounds, and `sampling` the share of rows and columns that each round sees."""

    leaves: int = Field(31, gt=1)
    sampling: float = Field(1, gt=0, le=1)
    horizon: int = 5
    epochs: int = 500
    patience: int = 50
    lr: float = 0.05


class BoostedSettings(TreeSettings):
    columns: tuple[str, ...] | str = "indicators.*"
    label: Literal["rank", "return"] = "rank"


class Boosted(Model):
    name = "lightgbm"
    Settings: ClassVar[Any] = BoostedSettings

    def inputs(self) -> dict[str, Input]:
        columns = self.settings.columns
        return {"x": Window(columns.split(",") if isinstance(columns, str) else columns, scale=None, nulls="keep")}

    def label(self) -> Label:
        return (Rank if self.settings.label == "rank" else Return)(self.settings.horizon)

    def fit(self, train: Dataset, valid: Dataset, member: Member, progress: Progress) -> Curve:
        import lightgbm

        settings = self.settings
        history: dict[str, Any] = {}
        sets = [
            lightgbm.Dataset(batch["x"][:, 0], member.target.encode(batch))
            for batch in map(Dataset.to_numpy, (train, valid))
        ]
        parameters = {
            "objective": "l2",
            "num_leaves": settings.leaves,
            "learning_rate": settings.lr,
            "seed": member.seed,
        }
        parameters |= {"feature_fraction": settings.sampling, "bagging_fraction": settings.sampling, "bagging_freq": 1}
        parameters |= {"deterministic": True, "force_col_wise": True, "verbosity": -1}
        with progress.stage("rounds", settings.epochs) as advance:
            callbacks = [
                lightgbm.early_stopping(settings.patience, verbose=False),
                lightgbm.record_evaluation(history),
                lambda _: advance(1),
            ]
            booster = lightgbm.train(
                parameters, sets[0], settings.epochs, sets, ["train", "valid"], callbacks=callbacks
            )
        disk.write(member.folder / "model.txt", booster.model_to_string().encode())
        return [{"train": a, "valid": b} for a, b in zip(history["train"]["l2"], history["valid"]["l2"], strict=True)]

    def predict(self, dataset: Dataset, member: Member) -> Array:
        import lightgbm

        booster = lightgbm.Booster(model_str=(member.folder / "model.txt").read_text())
        return member.target.decode(booster.predict(dataset.to_numpy()["x"][:, 0]), {})


class ScaledTreeSettings(TreeSettings):
    windows: bool = True
    embargo: int = 10


class ScaledTrees(Boosted):
    """With `windows` off, the ten base features alone."""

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
