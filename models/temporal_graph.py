"""MTGNN's backbone (Wu et al., 2020), which CIRGNN shares: gated convolutions over time, and hops over a graph."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .layers import Dropout, MixHop, hop_matrices

KERNELS = (2, 3, 6, 7)
TAPS = max(KERNELS)


class Inception(nn.Module):
    """Dilated convolutions of four lengths over time, aligned at their right ends, which give a filter and a gate."""

    def __init__(self, channels: int, out: int, dilation: int) -> None:
        super().__init__()
        self.channels, self.dilation = channels, dilation
        self.kernels = nn.ModuleList(nn.Linear(size * channels, out // len(KERNELS)) for size in KERNELS)

    def forward(self, x: Tensor, lift: nn.Linear | None = None) -> list[Tensor]:
        """Convolve [B, nodes, T, channels]. With `lift`, convolve `lift(x)`, by folding that layer into the kernel."""
        kernels: Any = self.kernels
        padded = [functional.pad(own.weight, (TAPS * self.channels - own.in_features, 0)) for own in kernels]
        weight, bias = torch.cat(padded).unflatten(1, (TAPS, -1)), torch.cat([own.bias for own in kernels])
        if lift is not None:
            weight, bias = weight @ lift.weight, bias + weight.sum(1) @ lift.bias
        times = torch.arange(x.shape[2], device=x.device).unfold(0, (TAPS - 1) * self.dilation + 1, 1)
        taps = x.index_select(2, times[:, :: self.dilation].flatten()).view(*x.shape[:2], len(times), -1)
        # Even channels are the filter and odd ones the gate, so that each has all four lengths.
        return [functional.linear(taps, weight[half::2].flatten(1), bias[half::2]) for half in (0, 1)]


class TemporalGraphLayer(nn.Module):
    def __init__(self, nodes: int, length: int, dilation: int, channels: int, depth: int) -> None:
        super().__init__()
        self.temporal = Inception(channels, 4 * channels, dilation)
        self.skip = nn.Linear(length * 2 * channels, 2 * channels)
        self.along, self.against = (MixHop(2 * channels, channels, depth) for _ in range(2))
        self.norm, self.dropout = nn.LayerNorm([nodes, length, channels]), Dropout(0.3)

    def forward(self, x: Tensor, hops: Tensor, node: int, lift: nn.Linear | None = None) -> tuple[Tensor, Tensor]:
        """The next state [B, nodes, T, channels] from the state x, or `lift(x)`, and the skip output of one node."""
        filtered, gate = self.temporal(x, lift)
        gated = self.dropout(filtered.tanh() * gate.sigmoid())
        recent = x[:, :, -gated.shape[2] :]
        state = self._mix(gated, hops) + (recent if lift is None else lift(recent))
        return self.norm(state), self.skip(gated[:, node].flatten(1))

    def _mix(self, x: Tensor, hops: Tensor) -> Tensor:
        """The sum of P x W over the hops P of both directions, each with its own projection W."""
        along, against = self.along.weights(), self.against.weights()
        stay = functional.linear(x, along[0] + against[0], self.along.project.bias + self.against.project.bias)
        weights = torch.cat([along[1:], against[1:]])
        projected = functional.linear(x, weights.flatten(0, 1)).unflatten(-1, weights.shape[:2])
        return stay + (hops @ projected.transpose(2, 3).flatten(3).flatten(1, 2)).view_as(stay)


class TemporalGraphNetwork(nn.Module):
    """A window [B, T, nodes] and a graph [nodes, nodes] or [B, nodes, nodes], to one forecast of the node `node`."""

    def __init__(
        self, length: int, nodes: int, node: int, channels: int = 16, depth: int = 3, retain: float = 0.05
    ) -> None:
        super().__init__()
        self.node, self.length, self.depth, self.retain = node, max(length, 1 + 7 * (TAPS - 1)), depth, retain
        self.start, self.first_skip = nn.Linear(1, channels), nn.Linear(self.length, 2 * channels)
        lengths = {dilation: self.length - (2 * dilation - 1) * (TAPS - 1) for dilation in (1, 2, 4)}
        self.layers = nn.ModuleList(
            TemporalGraphLayer(nodes, left, dilation, channels, depth) for dilation, left in lengths.items()
        )
        self.last_skip = nn.Linear(lengths[4] * channels, 2 * channels)
        self.head = nn.Sequential(
            nn.ReLU(), nn.Linear(2 * channels, 4 * channels), nn.ReLU(), nn.Linear(4 * channels, 1)
        )

    def forward(self, x: Tensor, graph: Tensor) -> Tensor:
        both = hop_matrices(torch.stack([graph, graph.mT], dim=-3), self.depth, self.retain)[..., 1:, :, :]
        hops = both.flatten(-4, -3).movedim(-3, -1).flatten(-2).expand(len(x), -1, -1)  # [B, nodes, nodes x hops]
        x = functional.pad(x.transpose(1, 2), (self.length - x.shape[1], 0))
        skips, state = self.first_skip(x[:, self.node]), x[..., None]
        for number, layer in enumerate(self.layers):
            state, skip = layer(state, hops, self.node, None if number else self.start)
            skips = skips + skip
        return self.head(skips + self.last_skip(state[:, self.node].flatten(1)))
