"""What the baselines share: they take the window, label, split and training settings of one of the published models."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from featurestore.plugin import Input, Label, Model, Settings

from .cirgnn import Cirgnn
from .estimate import Estimate
from .msgformer import Msgformer
from .ranker import Ranker
from .transformer_cnn import TransformerCnn

HOSTS = {host.name: host for host in (Cirgnn, Estimate, Msgformer, Ranker, TransformerCnn)}
BORROWED = {"horizon", "valid", "test", "embargo"}
TRAINING = {"epochs", "patience", "batch_size", "lr", "weight_decay", "clip"}


class BaselineSettings(Settings):
    like: Literal["cirgnn", "estimate", "msgformer", "transformer-cnn"] = "cirgnn"


class NaiveSettings(Settings):
    """The naive forecast reads no input, so it can also take the samples of `ranker`, which have nulls."""

    like: Literal["cirgnn", "estimate", "msgformer", "ranker", "transformer-cnn"] = "cirgnn"


class Baseline(Model):
    """A simple model on the input `x`, the label and the split of the published model that `like` names.

    A network also starts from that model's training settings, so that both take the same steps.
    """

    Settings: ClassVar[type[Settings]] = BaselineSettings
    fixed_defaults = False

    @classmethod
    def parse_settings(cls, given: Mapping[str, Any]) -> Any:
        host, borrowed = (
            HOSTS[super().parse_settings(given).like],
            (BORROWED | TRAINING) & cls.Settings.model_fields.keys(),
        )
        defaults = host.parse_settings({}).model_dump(include=borrowed)
        return super().parse_settings(defaults | dict(given))

    def __init__(self, settings: BaselineSettings | NaiveSettings) -> None:
        super().__init__(settings)
        self.host = HOSTS[settings.like].of(settings.model_dump(include=BORROWED))
        self.channel, self.recipe = self.host.channel, "ranker" if settings.like == "ranker" else "estimate"

    def inputs(self) -> dict[str, Input]:
        return {"x": self.host.inputs()["x"]}

    def label(self) -> Label:
        return self.host.label()
