"""What the baselines share: they take the window, label and split of one of the published models."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from featurestore.datasets.inputs import Input
from featurestore.datasets.labels import Label
from featurestore.training.model import Model, Settings

from .cirgnn import Cirgnn
from .estimate import Estimate
from .msgformer import Msgformer
from .transformer_cnn import TransformerCnn

HOSTS = {host.name: host for host in (Cirgnn, Estimate, Msgformer, TransformerCnn)}
BORROWED = {"horizon", "valid", "test", "embargo"}


class BaselineSettings(Settings):
    like: Literal["cirgnn", "estimate", "msgformer", "transformer-cnn"] = "cirgnn"


class Baseline(Model):
    Settings = BaselineSettings

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        host = HOSTS[super().of(given).settings.like].of({})
        return super().of(host.settings.model_dump(include=BORROWED) | dict(given))

    def __init__(self, settings: BaselineSettings) -> None:
        super().__init__(settings)
        self.host = HOSTS[settings.like].of(settings.model_dump(include=BORROWED))
        self.channel, self.recipe = self.host.channel, "estimate"

    def inputs(self) -> dict[str, Input]:
        return {"x": self.host.inputs()["x"]}

    def label(self) -> Label:
        return self.host.label()
