"""Layers that several models share."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

KERNELS = (2, 3, 6, 7)


def positions(length: int, width: int) -> Tensor:
    """Sinusoidal positions [length, width]."""
    angles = torch.arange(length)[:, None] * torch.exp(torch.arange(0, width, 2) * -math.log(10_000) / width)
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)


def encoder(width: int, heads: int, hidden: int, layers: int, dropout: float) -> nn.Module:
    return nn.Sequential(
        *(nn.TransformerEncoderLayer(width, heads, hidden, dropout, batch_first=True) for _ in range(layers))
    )


def top_k(graph: Tensor, k: int) -> Tensor:
    """Each row's k strongest edges."""
    return graph * torch.zeros_like(graph).scatter(-1, graph.topk(min(k, graph.shape[-1])).indices, 1)


class Last(nn.Module):
    """An LSTM's last state."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(features, width, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.lstm(x)[0][:, -1]


class MixHop(nn.Module):
    """Propagates [B, nodes, T, channels] over a graph for `depth` hops, keeping `retain` of the input at each."""

    def __init__(self, channels: int, out: int, depth: int, retain: float) -> None:
        super().__init__()
        self.depth, self.retain, self.project = depth, retain, nn.Linear((depth + 1) * channels, out)

    def forward(self, x: Tensor, graph: Tensor) -> Tensor:
        graph = graph + torch.eye(graph.shape[-1], device=x.device)
        graph = graph / graph.sum(-1, keepdim=True)
        hops = [x]
        for _ in range(self.depth):
            hops.append(torch.lerp((graph @ hops[-1].flatten(2)).view_as(x).to(x.dtype), x, self.retain))
        return self.project(torch.cat(hops, dim=-1))


class Inception(nn.Module):
    """Dilated convolutions of four lengths over the time of [B, nodes, T, channels], aligned at their right ends."""

    def __init__(self, channels: int, out: int, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.kernels = nn.ModuleList(nn.Linear(size * channels, out // len(KERNELS)) for size in KERNELS)

    def forward(self, x: Tensor) -> Tensor:
        length = x.shape[2] - (max(KERNELS) - 1) * self.dilation
        taps = torch.cat([x[:, :, tap * self.dilation :][:, :, :length] for tap in range(max(KERNELS))], dim=-1)
        kernels: Any = self.kernels
        weight = torch.cat([functional.pad(own.weight, (taps.shape[-1] - own.in_features, 0)) for own in kernels])
        return functional.linear(taps, weight, torch.cat([own.bias for own in kernels]))


class TemporalGraphLayer(nn.Module):
    def __init__(self, nodes: int, length: int, dilation: int, channels: int, depth: int, retain: float) -> None:
        super().__init__()
        self.temporal = Inception(channels, 4 * channels, dilation)
        self.skip = nn.Linear(length * 2 * channels, 2 * channels)
        self.along, self.against = (MixHop(2 * channels, channels, depth, retain) for _ in range(2))
        self.norm, self.dropout = nn.LayerNorm([nodes, length, channels]), nn.Dropout(0.3)

    def forward(self, x: Tensor, graph: Tensor, node: int) -> tuple[Tensor, Tensor]:
        both = self.temporal(x)  # Even channels are the filter and odd ones the gate, so each has all four lengths.
        gated = self.dropout(both[..., 0::2].tanh() * both[..., 1::2].sigmoid())
        mixed = self.along(gated, graph) + self.against(gated, graph.transpose(-1, -2))
        return self.norm(mixed + x[:, :, -mixed.shape[2] :]), self.skip(gated[:, node].flatten(1))


class TemporalGraphNetwork(nn.Module):
    """MTGNN's backbone (Wu et al., 2020): [B, T, nodes] and a graph, to one forecast of the node `node`."""

    def __init__(
        self, length: int, nodes: int, node: int, channels: int = 16, depth: int = 3, retain: float = 0.05
    ) -> None:
        super().__init__()
        self.node, self.length = node, max(length, 1 + 7 * (max(KERNELS) - 1))
        self.start, self.first_skip = nn.Linear(1, channels), nn.Linear(self.length, 2 * channels)
        lengths = {dilation: self.length - (2 * dilation - 1) * (max(KERNELS) - 1) for dilation in (1, 2, 4)}
        self.layers = nn.ModuleList(
            TemporalGraphLayer(nodes, left, dilation, channels, depth, retain) for dilation, left in lengths.items()
        )
        self.last_skip = nn.Linear(lengths[4] * channels, 2 * channels)
        self.head = nn.Sequential(
            nn.ReLU(), nn.Linear(2 * channels, 4 * channels), nn.ReLU(), nn.Linear(4 * channels, 1)
        )

    def forward(self, x: Tensor, graph: Tensor) -> Tensor:
        x = functional.pad(x.transpose(1, 2), (self.length - x.shape[1], 0))
        skips, state = self.first_skip(x[:, self.node]), self.start(x[..., None])
        for layer in self.layers:
            state, skip = layer(state, graph, self.node)
            skips = skips + skip
        return self.head(skips + self.last_skip(state[:, self.node].flatten(1)))
