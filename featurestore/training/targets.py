"""What a model learns: one label or several, put on a scale that suits learning."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from featurestore.datasets.dataset import Dataset
from featurestore.datasets.index import BarIndex
from featurestore.datasets.labels import PENDING, Direction, Label, Outcome, Path, Price, Rank
from featurestore.errors import FeaturestoreError
from featurestore.numeric.arrays import Array
from featurestore.numeric.sections import Sections


class ZScore(Rank):
    """The return's z-score among the members whose returns start and end at the same times, as Qlib's label is."""

    def value(self, index: BarIndex, path: Path) -> Array:
        sections, growth = Sections(self._peers(index, path)), self.growth(index, path)
        centred = growth - sections.mean(growth)
        spread = np.sqrt(sections.mean(centred * centred))
        return centred / np.where(spread > 1e-12, spread, np.nan)


@dataclass(frozen=True)
class Labels(Label):
    """Several labels at once, as the columns of `y`. A sample ends, for purging, when the last of them does."""

    labels: tuple[Label, ...] = ()

    @classmethod
    def of(cls, labels: list[Label]) -> Label:
        """Join some labels. One alone is returned as it is."""
        if not labels or not all(isinstance(label, Label) for label in labels):
            raise FeaturestoreError(f"A label is like fs.Return(5), or a list of such; got {labels!r}.")
        if labels[1:] and any(isinstance(label, Price) for label in labels):
            raise FeaturestoreError("A price cannot be one of several labels; use fs.Return in its place.")
        return cls(labels[0].horizon, tuple(labels), entry=labels[0].entry) if labels[1:] else labels[0]

    def compute(self, index: BarIndex) -> Outcome:
        outcomes = [label.compute(index) for label in self.labels]
        pending = np.any([outcome.status == PENDING for outcome in outcomes], axis=0)
        return Outcome(
            np.column_stack([outcome.value for outcome in outcomes]),
            np.max([outcome.end for outcome in outcomes], axis=0),
            np.where(pending, np.int8(PENDING), outcomes[0].status),
        )


def each_label(label: Label | None) -> tuple[Label, ...]:
    """The labels that a model learns. The first gives its `score`."""
    assert label
    return label.labels if isinstance(label, Labels) else (label,)


@dataclass(frozen=True)
class Target:
    """Puts labels on the scale that a model learns on, and turns its outputs back into labels.

    Parameters
    ----------
    channel : int, optional
        For a price label: the column of the input `x` that holds the price. Its deviation within each window is the
        unit.
    shift, scale : float or list of float
        For any other labels: the mean and deviation of the training rows. A direction is left as it is.
    from_last : bool
        Whether a price is measured from the last price, so that an output of 0 is the naive forecast. Release 0.1.0
        measured it from the window's mean.
    """

    channel: int | None = None
    shift: float | list[float] = 0.0
    scale: float | list[float] = 1.0
    from_last: bool = False

    @classmethod
    def fit(cls, train: Dataset, channel: int) -> "Target":
        """The scaling for a training set's labels."""
        labels, outcome = each_label(train.loaded.label), train.loaded.outcome
        if isinstance(labels[0], Price):
            if "x_mean" not in train.values(train.rows[:1]):
                raise FeaturestoreError(
                    "A price is learned within its window; make the input x an fs.Window whose first column is close, "
                    "with scale='window', or use the label fs.Return."
                )
            return cls(channel, from_last=True)
        assert outcome
        columns = outcome.value[train.rows].astype(float).reshape(len(train), -1).T
        pairs = [
            (0.0, 1.0) if isinstance(label, Direction) else (float(values.mean()), float(values.std()) or 1.0)
            for label, values in zip(labels, columns, strict=True)
        ]
        shifts, scales = map(list, zip(*pairs, strict=True))
        return cls(None, shifts, scales) if labels[1:] else cls(None, *pairs[0])

    def encode(self, batch: Mapping[str, Any]) -> Any:
        """A batch's labels on the learning scale, as an array or tensor of the shape of `batch["y"]`."""
        shift, scale = self._shift_and_scale(batch, batch["y"])
        return ((batch["y"] - shift) / scale).clip(-20, 20)  # After a flat window, any move is a vast one.

    def decode(self, output: Any, batch: Mapping[str, Any]) -> Any:
        """A model's outputs for a batch, in the labels' own units."""
        shift, scale = self._shift_and_scale(batch, output)
        return output * scale + shift

    def _shift_and_scale(self, batch: Mapping[str, Any], like: Any) -> tuple[Any, Any]:
        if self.channel is not None:
            mean, deviation = batch["x_mean"][..., self.channel], batch["x_std"][..., self.channel]
            origin = mean + batch["x"][..., -1, self.channel] * deviation if self.from_last else mean
            return origin, deviation + 1e-7 * mean + 1e-30
        if isinstance(self.shift, list):
            convert = like.new_tensor if hasattr(like, "new_tensor") else np.array
            return convert(self.shift), convert(self.scale)
        return self.shift, self.scale
