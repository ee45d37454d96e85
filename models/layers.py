"""Layers that several models share."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional


def positions(length: int, width: int) -> Tensor:
    """Sinusoidal positions [length, width]."""
    angles = torch.arange(length)[:, None] * torch.exp(torch.arange(0, width, 2) * -math.log(10_000) / width)
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)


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


class Dropout(nn.Dropout):
    """Dropout that is cheaper on a CPU, where drawing the mask costs most: one 64-bit draw decides four values."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p > 2**-16 and x.is_cpu):
            return super().forward(x)
        draws = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        dropped = min(round(self.p * 2**16), 2**16 - 1) - 2**15 - 1  # The highest draw that drops its value.
        kept = draws[: x.numel()].view(x.shape).clamp_(dropped, dropped + 1).sub_(dropped)
        return x * kept.to(x.dtype).mul_(1 / (1 - self.p))


class EncoderLayer(nn.TransformerEncoderLayer):
    """torch's post-norm encoder layer, which trains on a CPU with the cheaper `Dropout`."""

    def __init__(self, width: int, heads: int, hidden: int, dropout: float) -> None:
        super().__init__(width, heads, hidden, dropout, batch_first=True)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        if not (self.training and x.is_cpu):
            return super().forward(x)
        attention = self.self_attn
        projected = functional.linear(x, attention.in_proj_weight, attention.in_proj_bias)
        query, key, value = projected.unflatten(-1, (3, attention.num_heads, -1)).permute(2, 0, 3, 1, 4)
        weights = self.dropout((query / math.sqrt(attention.head_dim) @ key.mT).softmax(-1))
        x = self.norm1(x + self.dropout(attention.out_proj((weights @ value).transpose(1, 2).flatten(2))))
        return self.norm2(x + self.dropout(self.linear2(self.dropout(self.linear1(x).relu()))))


def encoder(width: int, heads: int, hidden: int, layers: int, dropout: float) -> nn.Module:
    return nn.Sequential(*(EncoderLayer(width, heads, hidden, dropout) for _ in range(layers)))


def hop_matrices(graph: Tensor, depth: int, retain: float) -> Tensor:
    """Mix-hop propagation as matrices: [..., nodes, nodes] to [..., depth + 1, nodes, nodes].

    With A the row-normalised graph with self-loops, the hops of a signal x are h_0 = x and
    h_j = retain x + (1 - retain) A h_(j-1). Each is a matrix times x. The graph is far smaller than the signal, so the
    recursion runs on those matrices, and the signal is multiplied only once.
    """
    identity = torch.eye(graph.shape[-1], device=graph.device).expand_as(graph)
    looped = graph + identity
    step, kept = (1 - retain) * looped / looped.sum(-1, keepdim=True), retain * identity
    hops = [identity, kept + step]
    while len(hops) <= depth:
        hops.append(kept + step @ hops[-1])
    return torch.stack(hops, dim=-3)


class MixHop(nn.Module):
    """The weights that project the concatenated hops of a signal. `hop_matrices` gives the hops."""

    def __init__(self, channels: int, out: int, depth: int) -> None:
        super().__init__()
        self.depth, self.project = depth, nn.Linear((depth + 1) * channels, out)

    def weights(self) -> Tensor:
        """The projection of each hop, as [depth + 1, out, channels]."""
        return self.project.weight.unflatten(1, (self.depth + 1, -1)).transpose(0, 1)
