"""The training loop that every network shares."""

import math
import time
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from featurestore.datasets.dataset import Dataset
from featurestore.datasets.labels import Direction
from featurestore.errors import FeaturestoreError
from featurestore.evaluation.statistics import number
from featurestore.formatting import figure
from featurestore.numeric.arrays import Array
from featurestore.progress import Progress
from featurestore.signatures import parameters_of
from featurestore.training.checkpoints import load_tensors, resume, save_checkpoint, save_tensors
from featurestore.training.model import Curve, EnsembleFit, Model
from featurestore.training.settings import NeuralSettings, Settings
from featurestore.training.targets import each_label
from featurestore.training.validation import as_loss, scorer

Batch = dict[str, Any]
Shapes = Mapping[str, list[int]]
WEIGHTS = "weights.safetensors"
SCORING_SAMPLES, SCORING_DATES = 256, 8


class Neural(Model):
    """A model that is a torch network. A subclass gives `inputs`, `label` and `network`, and this class trains it.

    The network's `forward` names the inputs that it takes, and gives one output for each sample. With `by_date` it
    gets panels [dates, symbols, ...] and their `mask`, always over the symbols that it was trained on.

    Examples
    --------
    >>> class Linear(Neural):
    ...     name = "linear"
    ...     def inputs(self): return {"x": fs.Window(["log_return"], 20)}
    ...     def label(self): return fs.Return(self.settings.horizon)
    ...     def network(self, shapes, fitted): return Net(*shapes["x"])
    """

    Settings: ClassVar[type[Settings]] = NeuralSettings
    libraries: ClassVar[tuple[str, ...]] = ("torch",)
    facts: dict[str, Any]
    """What is saved beside the weights of the fit in hand: the inputs' `shapes`, and the `symbols`."""

    def network(self, shapes: Shapes, fitted: Mapping[str, Tensor]) -> nn.Module:
        """Make the untrained network.

        Parameters
        ----------
        shapes : mapping of str to list of int
            The shape of each input for one sample, such as [length, columns] for a window.
        fitted : mapping of str to Tensor
            What `prepare` returned.
        """
        raise NotImplementedError

    def prepare(self, train: Dataset) -> dict[str, Array]:
        """Constants to fit on the training rows before the network is made."""
        return {}

    def loss(self, output: Tensor, target: Tensor) -> Tensor:
        """The scalar to minimise, from the network's outputs and the scaled labels [samples]."""
        return nn.functional.mse_loss(output, target)

    def forecast(self, output: Tensor) -> Tensor:
        """One number for each sample [samples] from the network's outputs, such as a probability from logits."""
        return output

    def objective(self, network: nn.Module, output: Tensor, target: Tensor, batch: Batch) -> Tensor:
        """The scalar to minimise, for a loss that needs the network or the batch. By default it is `loss`."""
        return self.loss(output, target)

    def optimiser(self, network: nn.Module) -> torch.optim.Optimizer:
        """What takes the steps. By default it is Adam."""
        return torch.optim.Adam(network.parameters(), self.settings.lr, weight_decay=self.settings.weight_decay)

    def batch_size(self, dataset: Dataset) -> int:
        """How many samples, or with `by_date` dates, make a batch. By default it is the setting of that name."""
        return self.settings.batch_size

    def inspect_output(self, output: Tensor) -> dict[str, Any]:
        """For a classifier: plain data to keep in `facts`, from the untrained network's output for one batch."""
        return {}

    def fit(self, train: Dataset, valid: Dataset, fit: EnsembleFit, progress: Progress) -> Curve:
        """Train until the validation part stops improving, and save the weights of the best epoch.

        Each epoch is seeded by its number and ends in a checkpoint, so a resumed run equals an unbroken one.
        """
        settings, metric = self.settings, self.settings.stop_on
        network, fitted = self._start(train, fit)
        optimiser, measure = self.optimiser(network), None if metric == "loss" else scorer(metric, valid)
        scaler = torch.amp.GradScaler(self.device().type, enabled=self._half(self.device()) == torch.float16)
        curve = resume(fit, network, optimiser)
        while len(curve) < settings.epochs and not _stalled(_losses(curve, metric), settings.patience):
            torch.manual_seed(seed := fit.seed * 100_003 + len(curve))
            network.train()
            started, waited, losses = time.perf_counter(), [0.0], []
            with progress.stage(f"epoch {len(curve) + 1}", len(train)) as advance:
                for batch in self._batches(train, self.batch_size(train), waited, shuffle=True, seed=seed):
                    loss, count = self._batch_loss(network, batch, fit)
                    optimiser.zero_grad()
                    scaler.scale(loss).backward()
                    if settings.clip:
                        scaler.unscale_(optimiser)
                        nn.utils.clip_grad_norm_(network.parameters(), settings.clip)
                    scaler.step(optimiser)
                    scaler.update()
                    losses.append(loss.detach())
                    advance(count)
            took = time.perf_counter() - started
            epoch: dict[str, Any] = {
                "train": float(torch.stack(losses).mean()),
                "valid": self._validate(network, valid, fit),
            }
            if not math.isfinite(epoch["train"] + epoch["valid"]):
                raise FeaturestoreError(
                    f"The loss of {self.name} is not finite; lower lr, or look for nulls in its inputs."
                )
            if measure:
                epoch[metric] = number(measure(self._forecasts(network, valid, fit)))
            figures = ", ".join(f"{name} {figure(value)}" for name, value in epoch.items())
            progress.say(f"epoch {len(curve) + 1}: {figures}, {took:.1f} s")
            curve.append(epoch | {"seconds": took, "loading": waited[0]})
            if np.argmin(_losses(curve, metric)) == len(curve) - 1:
                tensors = network.state_dict() | {f"fitted/{name}": values for name, values in fitted.items()}
                save_tensors(fit, WEIGHTS, tensors, self.facts)
            save_checkpoint(fit, network, optimiser, curve)
        return curve

    def predict(self, dataset: Dataset, fit: EnsembleFit) -> Array:
        """Forecast each sample, in full precision. With `by_date`, a symbol that is new since training gets NaN."""
        return self._forecasts(self.load(fit)[0], dataset, fit)

    def _start(self, train: Dataset, fit: EnsembleFit) -> tuple[nn.Module, dict[str, Tensor]]:
        """The untrained network, and the constants that it was made with."""
        fitted = {name: torch.tensor(values).contiguous() for name, values in self.prepare(train).items()}
        shapes = {name: list(values.shape[1:]) for name, values in train.read(train.rows[:1]).items()}
        self.facts = {"shapes": shapes, "symbols": train.index.symbols}
        torch.manual_seed(fit.seed)
        network, labels = self.network(shapes, fitted).to(self.device()), each_label(train.loaded.label)
        if fit.target.from_last:
            _start_at_zero(network)
        if isinstance(labels[0], Direction):
            batch = next(self._batches(train.only(train.rows[:2]), 2, [0.0]))
            self.facts |= self.inspect_output(self._forward(network.eval(), batch))
        return network, fitted

    def _forecasts(self, network: nn.Module, dataset: Dataset, fit: EnsembleFit) -> Array:
        found, width = [], len(each_label(dataset.loaded.label))
        network.eval()
        with torch.inference_mode():
            for batch in self._batches(dataset, self._scoring_size, [0.0]):
                values = fit.target.decode(self.forecast(self._forward(network, batch, precise=True)), batch)
                found.append(self._samples(values, batch))
        result = np.full((len(dataset), width) if width > 1 else len(dataset), np.nan, np.float32)
        trained = np.isin(dataset.index.names, self.facts["symbols"])
        if found:
            result[trained[dataset.index.symbol[dataset.ordered]] | (not self.by_date)] = torch.cat(found).cpu().numpy()
        return result

    def load(self, fit: EnsembleFit) -> tuple[nn.Module, list[str]]:
        """The network at its best epoch, and the symbols that it was trained with."""
        tensors, self.facts = load_tensors(fit, WEIGHTS)
        fitted = {
            name.removeprefix("fitted/"): tensors.pop(name) for name in list(tensors) if name.startswith("fitted/")
        }
        network = self.network(self.facts["shapes"], fitted)
        try:
            network.load_state_dict(tensors)
        except RuntimeError:
            raise FeaturestoreError(
                f"The network of {self.name} has changed since this run, and its weights no longer fit; train again."
            ) from None
        return network.to(self.device()).eval(), self.facts["symbols"]

    def device(self) -> torch.device:
        """The device that the setting `device` means on this machine."""
        present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
        name = (
            next(name for name, here in present.items() if here)
            if self.settings.device == "auto"
            else self.settings.device
        )
        if not present[name]:
            raise FeaturestoreError(f"This machine has no {name} device; give --set device=auto.")
        return torch.device(name)

    @property
    def _scoring_size(self) -> int:
        return max(self.settings.batch_size, SCORING_DATES if self.by_date else SCORING_SAMPLES)

    def _samples(self, values: Tensor, batch: Batch) -> Tensor:
        """A batch's values with one row for each sample. Indexing by the mask itself would wait for the device."""
        return values.flatten(0, 1).index_select(0, batch["present"]) if self.by_date else values

    def _half(self, device: torch.device) -> torch.dtype | None:
        if device.type == "cpu" or not self.settings.mixed_precision:
            return None
        return (
            torch.bfloat16
            if device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
            else torch.float16
        )

    def _forward(self, network: nn.Module, batch: Batch, *, precise: bool = False) -> Tensor:
        device = self.device()
        half = None if precise else self._half(device)
        with torch.autocast(device.type, half, enabled=half is not None):
            output = network(**{name: batch[name] for name in parameters_of(network.forward) if name in batch})
        return output.float().squeeze(-1) if output.ndim == 2 and not self.by_date else output.float()

    def _batch_loss(self, network: nn.Module, batch: Batch, fit: EnsembleFit) -> tuple[Tensor, int]:
        output = self._samples(self._forward(network, batch), batch)
        target = self._samples(fit.target.encode(batch), batch)
        if self.forecast(output).shape != target.shape:
            raise FeaturestoreError(
                f"{self.name} gave the shape {tuple(output.shape)}; it must give one number for each sample and label."
            )
        return self.objective(network, output, target, batch), len(target)

    def _validate(self, network: nn.Module, valid: Dataset, fit: EnsembleFit) -> float:
        network.eval()
        with torch.inference_mode():
            batches = self._batches(valid, self._scoring_size, [0.0])
            losses = [self._batch_loss(network, batch, fit) for batch in batches]
            return float(torch.stack([loss * count for loss, count in losses]).sum()) / len(valid)

    def _batches(self, dataset: Dataset, size: int, waited: list[float], **order: Any) -> Iterator[Batch]:
        """Batches on the device. The time spent getting them is added to `waited[0]`."""
        device, started, symbols = self.device(), time.perf_counter(), self.facts["symbols"]
        layout: Any = "panel" if self.by_date else "date" if self.whole_dates else "sample"
        where = {symbol: at for at, symbol in enumerate(dataset.index.symbols)}
        columns = (
            torch.tensor([where.get(symbol, -1) for symbol in symbols]) if symbols != dataset.index.symbols else None
        )
        for given in dataset.batches(size, by=layout, pin_memory=device.type == "cuda", **order):
            batch = {name: values for name, values in given.items() if isinstance(values, Tensor)}
            if self.by_date and columns is not None:
                batch = {name: values[:, columns] for name, values in batch.items()}
                batch["mask"] &= columns >= 0
            if self.by_date:
                batch["present"] = batch["mask"].flatten().nonzero()[:, 0]
            batch = {name: values.to(device, non_blocking=device.type == "cuda") for name, values in batch.items()}
            waited[0] += time.perf_counter() - started
            yield batch
            started = time.perf_counter()


def _losses(curve: Curve, metric: str) -> list[float]:
    """Each epoch's validation figure, with the sign that makes lower better."""
    if metric == "loss":
        return [epoch["valid"] for epoch in curve]
    return [math.inf if epoch[metric] is None else as_loss(metric, epoch[metric]) for epoch in curve]


def _stalled(losses: list[float], patience: int) -> bool:
    return bool(losses) and len(losses) - 1 - losses.index(min(losses)) >= patience


def _start_at_zero(network: nn.Module) -> None:
    """Zero the last layer that has one output, so that an untrained price model forecasts the last price."""
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d)]
    for head in [layer for layer in layers if len(layer.weight) == 1][-1:]:
        for parameter in head.parameters():
            nn.init.zeros_(parameter)
