"""The settings of a model: those that every model has, and those of the networks' training loop."""

from typing import Any, Literal

from pydantic import ConfigDict, Field

from featurestore.builder.plugins.options import Options

Length = int | str


class Settings(Options):
    """The settings that every model has. A model's own subclass adds more, and may give these other defaults.

    A field that a subclass declares again keeps its parent's bounds, unless it states bounds of its own.

    Parameters
    ----------
    horizon : int
        How many bars ahead the label looks.
    start, end : str, optional
        The first and last dates to use.
    every : {"week", "month"}, optional
        Use only the samples at the close of each week or month. A horizon still counts the dataset's own bars.
    survivors_only : {"training", "throughout"}, optional
        Commit survivorship bias on purpose, to measure it: leave out the symbols that are no longer members at the
        end of the dataset, from the training and validation parts or from the test as well.
    valid, test : float or str
        The share of the dates in each part, or its first date. In a walk forward, `valid` may be a length.
    walk : int or str, optional
        Walk forward from `test`, in tests of this many sessions, or of a length such as "6mo".
    train_length : int or str, optional
        How much past each fold of a walk trains on. By default, all of it.
    embargo : int
        How many bars to leave between a label's end and the next part.
    max_samples : int, optional
        Train and validate on at most this many samples each.
    seed, seeds : int
        The random seed, and how many fits are averaged.

    Examples
    --------
    >>> class WeeklySettings(Settings):
    ...     horizon: int = 5
    >>> WeeklySettings.parse({"horizon": 0})
    FeaturestoreError: horizon cannot be 0: input should be greater than 0.
    """

    model_config = ConfigDict(allow_inf_nan=False)

    horizon: int = Field(1, gt=0)
    start: str | None = None
    end: str | None = None
    every: Literal["week", "month"] | None = None
    survivors_only: Literal["training", "throughout"] | None = None
    valid: float | int | str = 0.2
    test: float | str = 0.2
    walk: Length | None = None
    train_length: Length | None = None
    embargo: int = Field(0, ge=0)
    max_samples: int | None = Field(None, gt=1)
    seed: int = Field(0, ge=0)
    seeds: int = Field(1, gt=0)

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        """Pydantic drops the bounds of a field that is declared again, so copy them before the validator is built."""
        super().__pydantic_init_subclass__(**options)
        for parent in cls.__mro__[1:]:
            for name, inherited in (parent.model_fields if issubclass(parent, Settings) else {}).items():
                if not cls.model_fields[name].metadata:
                    cls.model_fields[name].metadata = list(inherited.metadata)


class NeuralSettings(Settings):
    """The settings of a network's training loop, beside those of `Settings`.

    Parameters
    ----------
    epochs : int
        The most passes over the training samples.
    patience : int
        Stop after this many epochs with no gain on the validation part.
    stop_on : str
        What measures that gain, and chooses the epoch that is kept: "loss", or one of "ic", "rank_ic", "icir",
        "rank_icir", "mae", "rmse", "accuracy", "mcc", "f1" and "auc".
    batch_size : int
        Samples in a batch; dates, for a model that looks across a date.
    lr, weight_decay : float
        Adam's learning rate and L2 penalty.
    clip : float, optional
        The largest norm of the gradient.
    device : {"auto", "cpu", "cuda", "mps"}
        Where to train. "auto" takes an accelerator if there is one.
    mixed_precision : bool
        Train in half precision on an accelerator.
    """

    epochs: int = Field(50, gt=0)
    patience: int = Field(10, gt=0)
    stop_on: str = "loss"
    batch_size: int = Field(256, gt=0)
    lr: float = Field(1e-3, gt=0)
    weight_decay: float = Field(0, ge=0)
    clip: float | None = Field(None, gt=0)
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    mixed_precision: bool = True
