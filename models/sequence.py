"""Baseline networks over one window [B, T, features]."""

import math
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from featurestore.plugin import Dataset, Neural, NeuralSettings, Shapes

from .baseline import Baseline, BaselineSettings
from .layers import Last, encoder, positions, top_k
from .temporal_graph import TemporalGraphNetwork

WIDTH = 64


class LstmNetwork(nn.Module):
    def __init__(self, length: int, features: int, channel: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(Last(features, WIDTH), nn.Linear(WIDTH, 1))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)


class AttentiveNetwork(nn.Module):
    def __init__(self, length: int, features: int, channel: int) -> None:
        super().__init__()
        self.embed, self.lstm = nn.Linear(features, WIDTH), nn.LSTM(WIDTH, WIDTH, batch_first=True)
        self.attend = nn.Sequential(nn.Linear(WIDTH, WIDTH // 2), nn.Tanh(), nn.Linear(WIDTH // 2, 1, bias=False))
        self.head = nn.Linear(2 * WIDTH, 1)

    def forward(self, x: Tensor) -> Tensor:
        states = self.lstm(self.embed(x).tanh())[0]
        return self.head(torch.cat([(self.attend(states).softmax(1) * states).sum(1), states[:, -1]], dim=-1))


class CnnNetwork(nn.Module):
    def __init__(self, length: int, features: int, channel: int) -> None:
        super().__init__()
        convolutions = [nn.Conv1d(features, 32, 3), nn.ReLU(), nn.Conv1d(32, 32, 3), nn.ReLU()]
        self.layers = nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(32 * (length - 4), 1))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x.transpose(1, 2))


class TransformerNetwork(nn.Module):
    positions: Tensor

    def __init__(self, length: int, features: int, channel: int) -> None:
        super().__init__()
        self.embed, self.encoder, self.head = (
            nn.Linear(features, WIDTH),
            encoder(WIDTH, 4, 128, 2, 0.1),
            nn.Linear(WIDTH, 1),
        )
        self.register_buffer("positions", positions(length, WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.encoder(self.embed(x) + self.positions)[:, -1])


class InvertedNetwork(nn.Module):
    """One token for each variable's whole window."""

    def __init__(self, length: int, features: int, channel: int) -> None:
        super().__init__()
        self.channel, self.embed, self.encoder, self.head = (
            channel,
            nn.Linear(length, 128),
            encoder(128, 8, 128, 2, 0.1),
            nn.Linear(128, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.encoder(self.embed(x.transpose(1, 2)))[:, self.channel])


class StaticGraphNetwork(nn.Module):
    """One directed graph for all samples, from embeddings of the variables."""

    def __init__(self, length: int, features: int, channel: int) -> None:
        super().__init__()
        self.ends, self.backbone = (
            nn.Parameter(torch.randn(2, features, 16) / 16),
            TemporalGraphNetwork(length, features, channel),
        )

    def forward(self, x: Tensor) -> Tensor:
        flow = (3 * self.ends[0]).tanh() @ (3 * self.ends[1]).tanh().T
        return self.backbone(x, top_k((3 * (flow - flow.T)).tanh().relu(), 5))


class SequenceSettings(BaselineSettings, NeuralSettings):
    """A baseline's `like`, and the settings of the training loop."""


class Lstm(Baseline, Neural):
    """An LSTM over the window. Its subclasses put another network in its place, as `kind`."""

    name = "lstm"
    Settings = SequenceSettings
    kind: ClassVar[type[nn.Module]] = LstmNetwork

    def network(self, shapes: Shapes, fitted: Mapping[str, Tensor]) -> nn.Module:
        return type(self).kind(shapes["x"][0], shapes["x"][1], self.channel)

    def batch_size(self, dataset: Dataset) -> int:
        """Where the host's batches are dates, a batch holds as many samples as that many dates do."""
        if not self.host.by_date:
            return self.settings.batch_size
        dates = len(np.unique(dataset.index.time[dataset.rows]))
        return math.ceil(self.settings.batch_size * len(dataset) / max(dates, 1))

    def loss(self, output: Tensor, target: Tensor) -> Tensor:
        assert isinstance(self.host, Neural)
        return self.host.loss(output, target)


class AttentiveLstm(Lstm):
    name, kind = "alstm", AttentiveNetwork


class Cnn(Lstm):
    name, kind = "cnn", CnnNetwork


class Transformer(Lstm):
    name, kind = "transformer", TransformerNetwork


class InvertedTransformer(Lstm):
    name, kind = "itransformer", InvertedNetwork


class Mtgnn(Lstm):
    name, kind = "mtgnn", StaticGraphNetwork
