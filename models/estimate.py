"""ESTIMATE: an LSTM generated for each stock, Hawkes attention over its days, and a hypergraph across stocks."""

from collections.abc import Mapping

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from featurestore import Return, Window
from featurestore.plugin import Array, Dataset, Input, Label, Neural, NeuralSettings, Shapes

from .hypergraph import Hypergraph, LeadLagClusters

WINDOWED = """close_min_ratio close_max_ratio close_sma_ratio close_ema_ratio volume_sma_ratio volume_ema_ratio
    rsi mfi stoch adx atr_ratio bb_tp_upper_ratio bb_tp_lower_ratio"""
FEATURES = (
    "open_ratio",
    "high_ratio",
    "low_ratio",
    "macd_ratio",
    *(f"{name}_{n}" for name in (*WINDOWED.split(), "obv_flow") for n in (10, 20)),
)
WIDTH, HIDDEN, TAPS = 32, 16, 3


class EstimateSettings(NeuralSettings):
    """`ablation` is the paper's EST-n: 1 no hypergraph, 2 one shared LSTM, 3 sectors only, 4 a Fourier basis.

    The lead-lag clusters are fitted again every `recluster` months, each time on the year before. With 0 they are
    fitted once, on the last year of training. So are those of EST-4, whose learned filter belongs to one graph.
    """

    ablation: int = Field(0, ge=0, le=4)
    window: int = Field(20, gt=0)
    market_value: str | None = None
    clusters: int = Field(11, gt=1)
    recluster: int = Field(6, ge=0, le=120)
    dropout: float = Field(0.4, ge=0, lt=1)
    horizon: int = 5
    lr: float = 1e-4
    batch_size: int = 32
    epochs: int = 500
    patience: int = 16


class GeneratedLstm(nn.Module):
    """[stocks, T, B, WIDTH] to [T, stocks, B, HIDDEN], with each stock's weights made from its learned memory."""

    def __init__(self, memories: int) -> None:
        super().__init__()
        self.memory = nn.Parameter(torch.rand(memories, 16))
        self.generate = nn.Sequential(nn.Linear(16, 4), nn.Tanh(), nn.Linear(4, (WIDTH + HIDDEN) * 4 * HIDDEN))
        self.bias = nn.Parameter(torch.zeros(4 * HIDDEN))

    def forward(self, x: Tensor, stocks: Tensor) -> Tensor:
        """`stocks` numbers the rows of x among the memories. A lone memory serves them all."""
        memory = self.memory.index_select(0, stocks) if len(self.memory) > 1 else self.memory
        weights = (self.generate(memory) / 3).view(-1, WIDTH + HIDDEN, 4 * HIDDEN).expand(len(x), -1, -1)
        from_input, from_state = weights.split([WIDTH, HIDDEN], dim=1)
        driven = torch.baddbmm(self.bias, x.flatten(1, 2), from_input).unflatten(1, x.shape[1:3])
        state = cell = driven.new_zeros(len(x), x.shape[2], HIDDEN)
        states = []
        for step in driven.unbind(1):
            enter, forget, new, leave = torch.baddbmm(step, state, from_state).chunk(4, dim=-1)
            cell = torch.addcmul(forget.sigmoid() * cell, enter.sigmoid(), new.tanh())
            states.append(state := leave.sigmoid() * cell.tanh())
        return torch.stack(states)


class HawkesAttention(nn.Module):
    """Attention over the days of [T, stocks, B, HIDDEN], in which a day's excitation decays with its age."""

    def __init__(self, length: int) -> None:
        super().__init__()
        self.query = nn.Linear(HIDDEN, HIDDEN, bias=False)
        # Attention starts at 1 / length a day. With this excitation, the last day starts to count as much as the mean.
        self.excitation = nn.Parameter(torch.full((length, 1), float(length)))
        self.decay = nn.Parameter(torch.zeros(1))

    def forward(self, states: Tensor) -> Tensor:
        weighted = (states * self.query(states[-1])).sum(-1, keepdim=True).softmax(0) * states
        age = torch.arange(len(states) - 1, -1, -1, device=states.device)
        excitation = self.excitation[:, 0] * torch.exp(-functional.softplus(self.decay) * age)
        return weighted.sum(0) + torch.tensordot(excitation, weighted.relu(), 1)


class Network(nn.Module):
    def __init__(self, length: int, features: int, fitted: Mapping[str, Tensor], settings: EstimateSettings) -> None:
        super().__init__()
        self.embed, self.local = nn.Linear(features, WIDTH), nn.Linear(TAPS * WIDTH, WIDTH)
        self.lstm = GeneratedLstm(1 if settings.ablation == 2 else len(fitted["incidence"]))
        self.attention, self.dropout = HawkesAttention(length), nn.Dropout(settings.dropout)
        self.graph = None
        if settings.ablation != 1:
            self.graph = Hypergraph(HIDDEN, fitted["incidence"], fitted["weights"], settings.ablation)
        self.head = nn.Sequential(nn.Linear(HIDDEN * (2 if self.graph else 1), HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1))

    def forward(self, x: Tensor, mask: Tensor, clusters: Tensor | None = None, value: Tensor | None = None) -> Tensor:
        stocks = mask.any(0).nonzero()[:, 0]  # Those that are absent on every date of the batch are skipped.
        own = self.attention(self.lstm(self.convolve(x.permute(1, 2, 0, 3)[stocks]), stocks)).transpose(0, 1)
        z = own.new_zeros(*mask.shape, HIDDEN).index_copy(1, stocks, own)
        if self.graph:
            z = torch.cat([z, self.graph(z, mask, clusters, None if value is None else value[..., 0, 0])], dim=-1)
        return self.head(self.dropout(z)).squeeze(-1)

    def convolve(self, x: Tensor) -> Tensor:
        """Embed each day of [stocks, T, B, features], and convolve it with the days before. Both are one linear map."""
        length, kernel = x.shape[1], self.local.weight.unflatten(1, (TAPS, WIDTH))
        taps = functional.pad(x, (0, 0, 0, 0, TAPS - 1, 0)).unfold(1, TAPS, 1).mT.flatten(-2)
        # A tap before the window's first day is zero, and so lacks the embedding's bias.
        inside = functional.pad(x.new_ones(length), (TAPS - 1, 0)).unfold(0, TAPS, 1)
        bias = self.local.bias + inside @ (kernel @ self.embed.bias).T
        return functional.linear(taps, (kernel @ self.embed.weight).flatten(1)) + bias[:, None]


class Estimate(Neural):
    """Forecasts the five-day return of all of a date's members at once. It needs sectors."""

    name = recipe = "estimate"
    Settings = EstimateSettings
    libraries = ("scikit-learn",)
    by_date = True

    def unused_settings(self) -> dict[str, str]:
        unused = {1: ["clusters", "recluster", "market_value"], 3: ["clusters", "recluster"], 4: ["recluster"]}
        ablation = self.settings.ablation
        return super().unused_settings() | dict.fromkeys(unused.get(ablation, []), f"with ablation={ablation}")

    @property
    def _reclusters(self) -> bool:
        return self.settings.recluster > 0 and "recluster" not in self.unused_settings()

    def inputs(self) -> dict[str, Input]:
        settings = self.settings
        inputs: dict[str, Input] = {"x": Window(FEATURES, settings.window, clip=5, nulls="mask")}
        if self._reclusters:
            inputs["clusters"] = LeadLagClusters(settings.clusters, settings.recluster)
        if self._reclusters and settings.market_value:
            inputs["value"] = Window([settings.market_value], 1, scale=None, nulls="mask")
        return inputs

    def label(self) -> Label:
        return Return(self.settings.horizon)

    def prepare(self, train: Dataset) -> dict[str, Array]:
        """The edges that are the same on every date, and their weights."""
        relations, settings = train.relations, self.settings
        if settings.ablation == 1:
            return {"incidence": np.zeros((len(relations.symbols), 1), np.float32)}
        incidence = relations.sectors()
        if settings.ablation != 3 and not self._reclusters:
            incidence = np.hstack([incidence, relations.lead_lag(clusters=settings.clusters)])
        return {"incidence": incidence, "weights": relations.weights(incidence, settings.market_value)}

    def network(self, shapes: Shapes, fitted: Mapping[str, Tensor]) -> nn.Module:
        return Network(shapes["x"][0], shapes["x"][1], fitted, self.settings)

    def loss(self, output: Tensor, target: Tensor) -> Tensor:
        return super().loss(output, target).sqrt()
