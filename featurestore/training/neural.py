"""The training loop that every network shares."""

import inspect
import json
import math
import time
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from featurestore.datasets.dataset import Dataset
from featurestore.errors import FeaturestoreError
from featurestore.numeric.arrays import Array
from featurestore.progress import Progress
from featurestore.training.model import Curve, EnsembleFit, Model
from featurestore.training.settings import NeuralSettings, Settings

Batch = dict[str, Any]
Shapes = Mapping[str, list[int]]
WEIGHTS, CHECKPOINT = "weights.safetensors", "checkpoint.safetensors"
SCORING_BATCH = 256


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

    def fit(self, train: Dataset, valid: Dataset, fit: EnsembleFit, progress: Progress) -> Curve:
        """Train with Adam until the validation loss stops improving, and save the weights of the best epoch.

        Each epoch is seeded by its number and ends in a checkpoint, so a resumed run equals an unbroken one.
        """
        settings, device = self.settings, self.device()
        fitted = {name: torch.as_tensor(values).contiguous() for name, values in self.prepare(train).items()}
        shapes = {name: list(values.shape[1:]) for name, values in train.read(train.rows[:1]).items()}
        described = {"shapes": shapes, "symbols": train.index.symbols}
        torch.manual_seed(fit.seed)
        network = self.network(shapes, fitted).to(device)
        optimiser = torch.optim.Adam(network.parameters(), settings.lr, weight_decay=settings.weight_decay)
        scaler = torch.amp.GradScaler(device.type, enabled=self._half(device) == torch.float16)
        curve = _resume(fit, network, optimiser)
        size = settings.batch_size
        while len(curve) < settings.epochs and not _stalled(curve, settings.patience):
            torch.manual_seed(seed := fit.seed * 100_003 + len(curve))
            network.train()
            started, waited, losses = time.perf_counter(), [0.0], []
            with progress.stage(f"epoch {len(curve) + 1}", len(train)) as advance:
                for batch in self._batches(train, size, described["symbols"], waited, shuffle=True, seed=seed):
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
            score = self._validate(network, valid, described["symbols"], fit)
            if not math.isfinite(score):
                raise FeaturestoreError(
                    f"The loss of {self.name} is {score}; lower lr, or look for nulls in its inputs."
                )
            if score < min((epoch["valid"] for epoch in curve), default=math.inf):
                tensors = network.state_dict() | {f"fitted/{name}": values for name, values in fitted.items()}
                _save(fit, WEIGHTS, tensors, described)
            curve.append(
                {"train": float(torch.stack(losses).mean()), "valid": score, "seconds": took, "loading": waited[0]}
            )
            progress.say(f"epoch {len(curve)}: train {curve[-1]['train']:.4f}, valid {score:.4f}, {took:.1f} s")
            state = {
                f"adam/{at}/{key}": value
                for at, own in optimiser.state_dict()["state"].items()
                for key, value in own.items()
            }
            _save(fit, CHECKPOINT, network.state_dict() | state, curve)
        return curve

    def predict(self, dataset: Dataset, fit: EnsembleFit) -> Array:
        """Forecast each sample, in full precision. With `by_date`, a symbol that is new since training gets NaN."""
        network, symbols = self.load(fit)
        found = []
        with torch.inference_mode():
            for batch in self._batches(dataset, self._scoring_size, symbols, [0.0]):
                values = fit.target.decode(self.forecast(self._forward(network, batch, precise=True)), batch)
                found.append((values[batch["mask"]] if self.by_date else values).cpu().numpy())
        result = np.full(len(dataset), np.nan, np.float32)
        known = np.isin(dataset.index.names, symbols)[dataset.index.symbol[dataset.ordered]] | (not self.by_date)
        result[known] = np.concatenate([result[:0], *found])
        return result

    def load(self, fit: EnsembleFit) -> tuple[nn.Module, list[str]]:
        """The network at its best epoch, and the symbols that it was trained with."""
        tensors, described = _load(fit, WEIGHTS)
        fitted = {
            name.removeprefix("fitted/"): tensors.pop(name) for name in list(tensors) if name.startswith("fitted/")
        }
        network = self.network(described["shapes"], fitted)
        try:
            network.load_state_dict(tensors)
        except RuntimeError:
            raise FeaturestoreError(
                f"The network of {self.name} has changed since this run, and its weights no longer fit; train again."
            ) from None
        return network.to(self.device()).eval(), described["symbols"]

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
        return self.settings.batch_size if self.by_date else SCORING_BATCH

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
            output = network(
                **{name: batch[name] for name in inspect.signature(network.forward).parameters if name in batch}
            )
        return output.float().squeeze(-1) if output.ndim == 2 and not self.by_date else output.float()

    def _batch_loss(self, network: nn.Module, batch: Batch, fit: EnsembleFit) -> tuple[Tensor, int]:
        output, target = self._forward(network, batch), fit.target.encode(batch)
        if self.by_date:
            output, target = output[batch["mask"]], target[batch["mask"]]
        if self.forecast(output).shape != target.shape:
            raise FeaturestoreError(
                f"{self.name} gave the shape {tuple(output.shape)}; it must give one number for each sample."
            )
        return self.loss(output, target), len(target)

    def _validate(self, network: nn.Module, valid: Dataset, symbols: Any, fit: EnsembleFit) -> float:
        network.eval()
        with torch.inference_mode():
            losses = [
                self._batch_loss(network, batch, fit)
                for batch in self._batches(valid, self._scoring_size, symbols, [0.0])
            ]
        return sum(float(loss) * count for loss, count in losses) / len(valid)

    def _batches(self, dataset: Dataset, size: int, symbols: Any, waited: list[float], **order: Any) -> Iterator[Batch]:
        """Batches on the device. The time spent getting them is added to `waited[0]`."""
        device, started = self.device(), time.perf_counter()
        where = {symbol: at for at, symbol in enumerate(dataset.index.symbols)}
        columns = (
            torch.tensor([where.get(symbol, -1) for symbol in symbols]) if symbols != dataset.index.symbols else None
        )
        for given in dataset.batches(
            size, by="panel" if self.by_date else "sample", pin_memory=device.type == "cuda", **order
        ):
            batch = {name: values for name, values in given.items() if isinstance(values, Tensor)}
            if self.by_date and columns is not None:
                batch = {name: values[:, columns] for name, values in batch.items()}
                batch["mask"] &= columns >= 0
            batch = {name: values.to(device, non_blocking=device.type == "cuda") for name, values in batch.items()}
            waited[0] += time.perf_counter() - started
            yield batch
            started = time.perf_counter()


def _stalled(curve: Curve, patience: int) -> bool:
    scores = [epoch["valid"] for epoch in curve]
    return bool(scores) and len(scores) - 1 - scores.index(min(scores)) >= patience


def _save(fit: EnsembleFit, name: str, tensors: Mapping[str, Tensor], facts: object) -> None:
    copies = {key: values.detach().cpu().contiguous().clone() for key, values in tensors.items()}
    fit.write(name, save(copies, {"facts": json.dumps(facts)}))


def _load(fit: EnsembleFit, name: str) -> tuple[dict[str, Tensor], Any]:
    try:
        with safe_open(fit.folder / name, "pt") as file:
            return load_file(fit.folder / name), json.loads(file.metadata()["facts"])
    except (SafetensorError, FileNotFoundError, ValueError, KeyError, TypeError):
        raise fit.damaged(name) from None


def _resume(fit: EnsembleFit, network: nn.Module, optimiser: torch.optim.Optimizer) -> Curve:
    if not (fit.folder / CHECKPOINT).exists():
        return []
    tensors, curve = _load(fit, CHECKPOINT)
    state: dict[int, dict[str, Tensor]] = {}
    for name in [name for name in tensors if name.startswith("adam/")]:
        _, at, key = name.split("/")
        state.setdefault(int(at), {})[key] = tensors.pop(name).clone()
    network.load_state_dict(tensors)
    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    return curve
