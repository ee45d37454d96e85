"""Finding a model by its name, or a user's network as `file.py:Class`."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from featurestore.datasets.inputs import Input, Window
from featurestore.datasets.labels import Label, Return
from featurestore.errors import FeaturestoreError, unknown
from featurestore.loading import load_module
from featurestore.training.model import Model

if TYPE_CHECKING:
    from torch import Tensor, nn


def models() -> dict[str, str]:
    return import_module("featurestore.models").MODELS


def find_model(name: str) -> type[Model]:
    file, colon, attribute = name.rpartition(":")
    if not colon:
        if name not in models():
            raise unknown("model", name, models())
        home, _, attribute = models()[name].partition(":")
        return getattr(import_module(f"featurestore.models.{home}"), attribute)
    if not Path(file).is_file():
        raise FeaturestoreError(f"There is no file {file}; give a model's name, or FILE.py:CLASS.")
    module = load_module(file, Path(file).read_text("utf-8-sig"))
    classes = {key: value for key, value in vars(module).items() if isinstance(value, type)}
    if attribute not in classes:
        raise unknown("class", attribute, classes, file)
    return classes[attribute] if issubclass(classes[attribute], Model) else _around(classes[attribute])


def _around(kind: type) -> type[Model]:
    """A plain torch module, whose optional class attributes `inputs` and `label` say what it wants."""
    from featurestore.training.neural import Neural, Shapes

    class Own(Neural):
        name = kind.__name__

        def inputs(self) -> dict[str, Input]:
            return getattr(kind, "inputs", {"x": Window(["log_return", "volume_log_return"], 30)})

        def label(self) -> Label:
            return getattr(kind, "label", Return(self.settings.horizon))

        def network(self, shapes: Shapes, fitted: "Mapping[str, Tensor]") -> "nn.Module":
            return kind()

    return Own
