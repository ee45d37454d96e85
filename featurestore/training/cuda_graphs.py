"""Recording a network's forward and backward passes as CUDA graphs, which launch all their kernels in one call."""

import gc
import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn


def network_inputs(network: nn.Module, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The entries of a batch that the network's `forward` names."""
    return {name: batch[name] for name in inspect.signature(network.forward).parameters if name in batch}


class CudaGraph:
    """A network in training, recorded on one batch. A batch of another shape, such as an epoch's last, runs plainly."""

    def __init__(self, network: nn.Module, batch: Mapping[str, Tensor]) -> None:
        inputs = network_inputs(network, batch)
        self.network, self.shapes = network, {name: values.shape for name, values in inputs.items()}
        buffers = [buffer.clone() for buffer in network.buffers()]
        gc.collect()  # Freeing an earlier fit's graph is not allowed while another is being recorded.
        self.replay: Any = torch.cuda.make_graphed_callables(
            _Positional(network, list(inputs)), tuple(values.clone() for values in inputs.values())
        )
        for buffer, before in zip(network.buffers(), buffers, strict=True):
            buffer.copy_(before)  # Recording runs the network, which moves the statistics of a batch norm.

    def __call__(self, batch: Mapping[str, Tensor]) -> Tensor:
        inputs = {name: batch[name] for name in self.shapes}
        if all(values.shape == self.shapes[name] for name, values in inputs.items()):
            return self.replay(*inputs.values())
        return self.network(**inputs)


class _Positional(nn.Module):
    """torch records only positional arguments."""

    def __init__(self, network: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.network, self.names = network, names

    def forward(self, *values: Tensor) -> Tensor:
        return self.network(**dict(zip(self.names, values, strict=True)))
