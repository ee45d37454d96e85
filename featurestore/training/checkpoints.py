"""Saving a network's weights, and the state from which its training resumes, as safetensors."""

import json
from collections.abc import Mapping
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from featurestore.training.model import Curve, EnsembleFit

CHECKPOINT = "checkpoint.safetensors"


def save_tensors(fit: EnsembleFit, name: str, tensors: Mapping[str, Tensor], facts: object) -> None:
    """Write one of a fit's files: some tensors, and plain data beside them."""
    copies = {key: values.detach().cpu().contiguous().clone() for key, values in tensors.items()}
    fit.write(name, save(copies, {"facts": json.dumps(facts)}))


def load_tensors(fit: EnsembleFit, name: str) -> tuple[dict[str, Tensor], Any]:
    """Read what `save_tensors` wrote."""
    try:
        with safe_open(fit.folder / name, "pt") as file:
            return load_file(fit.folder / name), json.loads(file.metadata()["facts"])
    except SafetensorError, FileNotFoundError, ValueError, KeyError, TypeError:
        raise fit.damaged(name) from None


def save_checkpoint(fit: EnsembleFit, network: nn.Module, optimiser: torch.optim.Optimizer, curve: Curve) -> None:
    """Save the network, the optimiser's state and the curve so far."""
    state = {
        f"optimiser/{at}/{key}": value
        for at, own in optimiser.state_dict()["state"].items()
        for key, value in own.items()
    }
    tensors = {name: value for name, value in state.items() if isinstance(value, Tensor)}
    others = {name: value for name, value in state.items() if name not in tensors}
    save_tensors(fit, CHECKPOINT, network.state_dict() | tensors, {"curve": curve, "optimiser": others})


def resume(fit: EnsembleFit, network: nn.Module, optimiser: torch.optim.Optimizer) -> Curve:
    """Restore the network and the optimiser from a fit's checkpoint, if it has one, and return the curve so far."""
    if not (fit.folder / CHECKPOINT).exists():
        return []
    tensors, facts = load_tensors(fit, CHECKPOINT)
    saved = {name: tensors.pop(name).clone() for name in list(tensors) if name.startswith("optimiser/")}
    state: dict[int, dict[str, Any]] = {}
    for name, value in (saved | facts["optimiser"]).items():
        _, at, key = name.split("/")
        state.setdefault(int(at), {})[key] = value
    network.load_state_dict(tensors)
    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    return facts["curve"]
