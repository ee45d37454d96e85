"""A user's plain torch module as a model. Its arguments become settings, and it may bring a loss and an optimiser."""

import inspect
import json
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal

import torch
from pydantic import create_model
from torch import Tensor, nn

from featurestore.datasets.inputs import Input, Window
from featurestore.datasets.labels import Direction, Label
from featurestore.errors import FeaturestoreError, first_line
from featurestore.signatures import parameters_of
from featurestore.training.general import GeneralModel, GeneralSettings
from featurestore.training.losses import BY_DATE, Loss, named_loss
from featurestore.training.neural import Batch, Neural, Shapes
from featurestore.training.settings import NeuralSettings, Settings
from featurestore.training.targets import each_label

OPTIMISER_METHODS = ("optimizer", "optimiser", "configure_optimizers")


class NetworkSettings(GeneralSettings, NeuralSettings):
    """`loss` is "auto" for cross-entropy on a direction and MSE otherwise. `by="date"` makes each batch one date."""

    loss: Loss = "auto"
    by: Literal["sample", "date"] = "sample"


class UserNetwork(GeneralModel, Neural):
    """The model around the module class `kind`. `arguments` are those of its constructor that settings fill."""

    kind: ClassVar[type[nn.Module]]
    arguments: ClassVar[tuple[str, ...]]
    Settings: ClassVar[type[Settings]] = NetworkSettings

    def default_inputs(self) -> dict[str, Input]:
        return getattr(self.kind, "inputs", {"x": Window(["log_return", "volume_log_return"], 30)})

    def default_label(self) -> str | Label | list[Label]:
        return getattr(self.kind, "label", "return")

    def unused_settings(self) -> dict[str, str]:
        unused = super().unused_settings()
        if hasattr(self.kind, "loss"):
            unused["loss"] = "since its class has a `loss`"
        if method := _optimiser_method(self.kind):
            untaken = {"lr", "weight_decay"} - parameters_of(method).keys()
            unused |= dict.fromkeys(untaken, f"since its `{method.__name__}` does not take it")
        if self.whole_dates:
            unused["batch_size"] = "since each batch is one date"
        return {name: reason for name, reason in unused.items() if name not in self.arguments}

    @property
    def whole_dates(self) -> bool:
        return self.settings.by == "date" or self.settings.loss in BY_DATE

    def network(self, shapes: Shapes, fitted: Mapping[str, Tensor]) -> nn.Module:
        given = {name: getattr(self.settings, name) for name in self.arguments}
        try:
            return _call(self.kind, given | {"shapes": {name: shapes[name] for name in self.input_names()}})
        except Exception as error:
            raise FeaturestoreError(
                f"{self.name} could not be made ({type(error).__name__}: {first_line(error)})."
            ) from error

    def optimiser(self, network: nn.Module) -> torch.optim.Optimizer:
        if not (method := _optimiser_method(network)):
            return super().optimiser(network)
        made = _call(method, {"lr": self.settings.lr, "weight_decay": self.settings.weight_decay})
        if not isinstance(made, torch.optim.Optimizer):
            raise FeaturestoreError(f"{self.name}.{method.__name__} must return one torch optimiser, and nothing else.")
        return made

    def objective(self, network: nn.Module, output: Tensor, target: Tensor, batch: Batch) -> Tensor:
        weight, labels = self.weights(batch), self._labels
        if own := getattr(network, "loss", None):
            if self.settings.loss != "auto":
                raise FeaturestoreError(f"{self.name} has its own loss; leave the setting loss out.")
            if weight is not None and "weight" not in _parameters(own):
                raise FeaturestoreError(
                    f"The loss of {self.name} takes no `weight`; add that argument, or leave it out."
                )
            classes = self._is_two_logits(output)
            return _call(own, batch | {"weight": weight}, output, target.long() if classes else target).mean()
        if self._is_two_logits(output) and not self.gives_probabilities:
            output = output[:, 1] - output[:, 0]
        elif self.gives_probabilities:
            output = torch.logit(output[:, 1] if self._is_two_logits(output) else output, 1e-6)
        outputs, targets = output.reshape(len(target), -1).T, target.reshape(len(target), -1).T
        losses = [
            named_loss(self._loss_of(label), own_output, own_target, weight)
            for label, own_output, own_target in zip(labels, outputs, targets, strict=True)
        ]
        return torch.stack(losses).mean()

    def forecast(self, output: Tensor) -> Tensor:
        """A direction's output becomes the probability of a rise, unless it was fitted to 0 and 1 as a number."""
        if self._is_two_logits(output):
            return output[:, 1] if self.gives_probabilities else output.softmax(-1)[:, 1]
        logits = [
            isinstance(label, Direction) and self._loss_of(label) not in ("mse", "mae", "huber")
            for label in self._labels
        ]
        if self.gives_probabilities or not any(logits) or output.numel() != len(output) * len(logits):
            return output
        return torch.where(output.new_tensor(logits, dtype=torch.bool), output.sigmoid(), output)

    def inspect_output(self, output: Tensor) -> dict[str, Any]:
        """Note whether a classifier ends in a sigmoid or a softmax, whose outputs must not be taken for logits."""
        step = output.grad_fn
        while step is not None and step.name().startswith(("Squeeze", "View", "Select", "Reshape", "ToCopy")):
            step = step.next_functions[0][0]
        squashed = step is not None and step.name().startswith(("Sigmoid", "Softmax"))
        return {"probabilities": squashed and all(self._loss_of(label) == "cross_entropy" for label in self._labels)}

    @property
    def gives_probabilities(self) -> bool:
        return bool(self.facts.get("probabilities"))

    @property
    def _labels(self) -> tuple[Label, ...]:
        if "_label_list" not in vars(self):
            self._label_list = each_label(self.label())
        return self._label_list

    def _loss_of(self, label: Label) -> str:
        if self.settings.loss == "cross_entropy" and not isinstance(label, Direction):
            raise FeaturestoreError("cross_entropy is the loss of a classifier; use the label direction with it.")
        automatic = "cross_entropy" if isinstance(label, Direction) else "mse"
        return automatic if self.settings.loss == "auto" else self.settings.loss

    def _is_two_logits(self, output: Tensor) -> bool:
        return output.ndim == 2 and output.shape[1] == 2 and [type(label) for label in self._labels] == [Direction]


def wrap_network(kind: type[nn.Module]) -> type[UserNetwork]:
    """Make a model of a module class. Each argument of its constructor that plain data can fill becomes a setting."""
    fields: dict[str, Any] = {}
    arguments = []
    for name, parameter in _parameters(kind).items():
        has_default = parameter.default is not parameter.empty
        if name == "shapes" or (has_default and not _is_plain(parameter.default)):
            continue
        arguments.append(name)
        if name not in NetworkSettings.model_fields:
            fields[name] = (Any, parameter.default if has_default else ...)
        elif has_default:
            fields[name] = (NetworkSettings.model_fields[name].annotation, parameter.default)
    settings = create_model(f"{kind.__name__}Settings", __base__=NetworkSettings, **fields)
    members = {"name": kind.__name__, "kind": kind, "arguments": tuple(arguments), "Settings": settings}
    return type(kind.__name__, (UserNetwork,), members)


def _parameters(function: Any) -> dict[str, inspect.Parameter]:
    """The parameters that can be given by name to a class, a function or a module."""
    if isinstance(function, type):
        found = list(parameters_of(function.__init__).values())[1:]  # type: ignore[misc]
    else:
        found = list(parameters_of(function.forward if isinstance(function, nn.Module) else function).values())
    return {each.name: each for each in found if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)}


def _call(function: Callable[..., Any], offered: Mapping[str, Any], *first: Any) -> Any:
    """Call a function with some arguments by position, and with those of `offered` that it names after them."""
    names = list(_parameters(function))[len(first) :]
    return function(*first, **{name: offered[name] for name in names if name in offered})


def _optimiser_method(owner: Any) -> Any:
    return next((getattr(owner, name) for name in OPTIMISER_METHODS if hasattr(owner, name)), None)


def _is_plain(value: object) -> bool:
    try:
        json.dumps(value, allow_nan=False)
    except TypeError, ValueError:
        return False
    return True
