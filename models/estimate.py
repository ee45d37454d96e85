"""ESTIMATE: an LSTM generated for each stock, Hawkes attention over its days, and a hypergraph across stocks."""

from collections.abc import Mapping

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from featurestore import Return, Window
from featurestore.plugin import Array, Dataset, Input, Label, Neural, NeuralSettings, Shapes

WINDOWED = """close_min_ratio close_max_ratio close_sma_ratio close_ema_ratio volume_sma_ratio volume_ema_ratio
    rsi mfi stoch adx atr_ratio bb_tp_upper_ratio bb_tp_lower_ratio"""
FEATURES = (
    "open_ratio",
    "high_ratio",
    "low_ratio",
    "macd_ratio",
    *(f"{name}_{n}" for name in (*WINDOWED.split(), "obv_flow") for n in (10, 20)),
)
WIDTH, HIDDEN, ORDER = 32, 16, 2


class EstimateSettings(NeuralSettings):
    """`ablation` is the paper's EST-n: 1 no hypergraph, 2 one shared LSTM, 3 sectors only, 4 a Fourier basis."""

    ablation: int = Field(0, ge=0, le=4)
    window: int = Field(20, gt=0)
    market_value: str | None = None
    clusters: int = Field(11, gt=1)
    dropout: float = Field(0.4, ge=0, lt=1)
    horizon: int = 5
    lr: float = 1e-4
    weight_decay: float = 0.005
    batch_size: int = 32
    epochs: int = 500
    patience: int = 16


class GeneratedLstm(nn.Module):
    """[stocks, B, T, WIDTH] to [stocks, B, T, HIDDEN], with each stock's weights made from its learned memory."""

    def __init__(self, memories: int) -> None:
        super().__init__()
        self.memory = nn.Parameter(torch.rand(memories, 16))
        self.generate = nn.Sequential(nn.Linear(16, 4), nn.Tanh(), nn.Linear(4, (WIDTH + HIDDEN) * 4 * HIDDEN))
        self.bias = nn.Parameter(torch.zeros(4 * HIDDEN))

    def forward(self, x: Tensor) -> Tensor:
        weights = self.generate(self.memory).view(-1, WIDTH + HIDDEN, 4 * HIDDEN).expand(len(x), -1, -1) / 3
        driven = (x.flatten(1, 2) @ weights[:, :WIDTH] + self.bias).unflatten(1, x.shape[1:3])
        state = cell = x.new_zeros(*x.shape[:2], HIDDEN)
        states = []
        for step in driven.unbind(2):
            enter, forget, new, leave = (step + state @ weights[:, WIDTH:]).chunk(4, dim=-1)
            cell = forget.sigmoid() * cell + enter.sigmoid() * new.tanh()
            states.append(state := leave.sigmoid() * cell.tanh())
        return torch.stack(states, dim=2)


class HawkesAttention(nn.Module):
    def __init__(self, length: int) -> None:
        super().__init__()
        self.query = nn.Linear(HIDDEN, HIDDEN, bias=False)
        self.excitation, self.decay = nn.Parameter(torch.full((length, 1), 0.1)), nn.Parameter(torch.zeros(1))

    def forward(self, states: Tensor) -> Tensor:
        weighted = (states * self.query(states[..., -1:, :])).sum(-1, keepdim=True).softmax(-2) * states
        age = torch.arange(states.shape[-2] - 1, -1, -1, device=states.device)[:, None]
        return (weighted + self.excitation * weighted.relu() * torch.exp(-functional.softplus(self.decay) * age)).sum(
            -2
        )


def propagate(z: Tensor, incidence: Tensor, weights: Tensor) -> Tensor:
    """The hypergraph's normalised adjacency times z, without forming that matrix."""
    stock = (incidence @ weights).clamp_min(1e-6).rsqrt()[..., None]
    edges = incidence.transpose(-1, -2) @ (stock * z) * (weights / incidence.sum(-2).clamp_min(1e-6))[..., None]
    return stock * (incidence @ edges)


class Hypergraph(nn.Module):
    """Wavelets as a polynomial in the attended adjacency; for EST-4, a learned filter on the static one's spectrum."""

    incidence: Tensor
    weights: Tensor
    basis: Tensor

    def __init__(self, incidence: Tensor, weights: Tensor, ablation: int) -> None:
        super().__init__()
        self.register_buffer("incidence", incidence)
        self.register_buffer("weights", weights)
        self.mix = nn.ModuleList(nn.Linear(HIDDEN, HIDDEN, bias=False) for _ in range(2))
        self.fourier = fourier = ablation == 4
        self.attends = ablation not in (3, 4)  # With sectors alone, a stock has one edge and nothing to choose.
        self.filters = nn.Parameter(
            torch.ones(2, len(incidence) if fourier else ORDER + 1) / (1 if fourier else ORDER + 1)
        )
        if fourier:
            identity = torch.eye(len(incidence))
            self.register_buffer("basis", torch.linalg.eigh(identity - propagate(identity, incidence, weights))[1])
        if self.attends:
            self.project, self.attend = nn.Linear(HIDDEN, HIDDEN, bias=False), nn.Parameter(torch.randn(2, HIDDEN) / 4)

    def forward(self, z: Tensor, mask: Tensor) -> Tensor:
        present = mask[..., None]
        incidence = self.incidence * present
        incidence = self._attended(z, incidence) if self.attends else incidence
        for mix, filters in zip(self.mix, self.filters, strict=True):
            hops = [mix(z) * present]
            if self.fourier:
                z = functional.leaky_relu(self.basis @ (filters[:, None] * (self.basis.T @ hops[0])), 0.1)
                continue
            for _ in range(ORDER):
                hops.append(propagate(hops[-1], incidence, self.weights))
            z = functional.leaky_relu(torch.stack(hops, dim=-1) @ filters, 0.1)
        return z

    def _attended(self, z: Tensor, incidence: Tensor) -> Tensor:
        stocks = self.project(z)
        edges = incidence.transpose(1, 2) @ stocks / incidence.sum(1).clamp_min(1)[..., None]
        scores = functional.leaky_relu((stocks @ self.attend[0])[..., None] + (edges @ self.attend[1])[:, None])
        return scores.masked_fill(incidence == 0, -1e4).softmax(-1) * incidence


class Network(nn.Module):
    def __init__(self, length: int, features: int, fitted: Mapping[str, Tensor], settings: EstimateSettings) -> None:
        super().__init__()
        self.embed, self.local = nn.Linear(features, WIDTH), nn.Linear(3 * WIDTH, WIDTH)
        self.lstm = GeneratedLstm(1 if settings.ablation == 2 else len(fitted["incidence"]))
        self.attention, self.dropout = HawkesAttention(length), nn.Dropout(settings.dropout)
        self.graph = (
            None if settings.ablation == 1 else Hypergraph(fitted["incidence"], fitted["weights"], settings.ablation)
        )
        self.head = nn.Sequential(nn.Linear(HIDDEN * (2 if self.graph else 1), HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1))

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        days = functional.pad(self.embed(x.transpose(0, 1)), (0, 0, 2, 0))
        causal = self.local(torch.cat([days[:, :, :-2], days[:, :, 1:-1], days[:, :, 2:]], dim=-1))
        z = self.attention(self.lstm(causal)).transpose(0, 1)
        return self.head(self.dropout(torch.cat([z, self.graph(z, mask)], dim=-1) if self.graph else z)).squeeze(-1)


class Estimate(Neural):
    """Forecasts the five-day return of all of a date's members at once. It needs sectors."""

    name = recipe = "estimate"
    Settings = EstimateSettings
    libraries = ("scikit-learn",)
    by_date = True

    def unused_settings(self) -> dict[str, str]:
        unused = {1: ["clusters", "market_value"], 3: ["clusters"]}.get(self.settings.ablation, [])
        return super().unused_settings() | dict.fromkeys(unused, f"with ablation={self.settings.ablation}")

    def inputs(self) -> dict[str, Input]:
        return {"x": Window(FEATURES, self.settings.window, clip=5, nulls="mask")}

    def label(self) -> Label:
        return Return(self.settings.horizon)

    def prepare(self, train: Dataset) -> dict[str, Array]:
        relations, settings = train.relations, self.settings
        if settings.ablation == 1:
            return {"incidence": np.zeros((len(relations.symbols), 1), np.float32)}
        edges = [relations.sectors()] + (
            [] if settings.ablation == 3 else [relations.lead_lag(clusters=settings.clusters)]
        )
        return {"incidence": np.hstack(edges), "weights": relations.weights(np.hstack(edges), settings.market_value)}

    def network(self, shapes: Shapes, fitted: Mapping[str, Tensor]) -> nn.Module:
        return Network(shapes["x"][0], shapes["x"][1], fitted, self.settings)

    def loss(self, output: Tensor, target: Tensor) -> Tensor:
        return super().loss(output, target).sqrt()
