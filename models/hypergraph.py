"""ESTIMATE's hypergraph: the lead-lag clusters that it is rebuilt from, and the convolution over it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from featurestore import FeaturestoreError
from featurestore.plugin import Array, BarIndex, Batch, Input, Reader, Relations, Scaler

ORDER = 2


@dataclass(frozen=True)
class LeadLagClusters(Input):
    """Each sample's lead-lag cluster, as a one-hot [B, clusters] float32.

    The calendar is cut into periods of `months`, and each period's clusters are fitted on the year before its first
    day. A symbol with too few returns in that year is in no cluster.
    """

    clusters: int
    months: int

    def open(self, index: BarIndex) -> Reader:
        return _ClusterReader(index, self)


class _ClusterReader(Reader):
    def __init__(self, index: BarIndex, spec: LeadLagClusters) -> None:
        self.index, self.spec, self.ready = index, spec, np.ones(len(index), bool)
        self._fitted: dict[int, Array] = {}

    def read(self, name: str, rows: Array, scaler: Scaler | None) -> Batch:
        periods = self.index.date[rows].astype("M8[M]").view(np.int64) // self.spec.months
        found = np.zeros((len(rows), self.spec.clusters), np.float32)
        for period in np.unique(periods).tolist():
            if period not in self._fitted:
                self._fitted[period] = self._fit(np.datetime64(period * self.spec.months, "M"))
            incidence, inside = self._fitted[period], periods == period
            found[inside, : incidence.shape[1]] = incidence[self.index.symbol[rows[inside]]]
        return {name: found}

    def _fit(self, start: np.datetime64) -> Array:
        index = self.index
        if (past := index.date < start).any():
            # A bar of a market in another zone may close after the period's first bar, and is not known by then.
            until = min(index.time[past].max(), index.time[~past].min() - np.timedelta64(1, "us"))
            try:
                return Relations(index, until).lead_lag(clusters=self.spec.clusters)
            except FeaturestoreError:  # The data has only just begun.
                pass
        return np.zeros((len(index.symbols), 0), np.float32)


def propagate(z: Tensor, incidence: Tensor, weights: Tensor) -> Tensor:
    """The hypergraph's normalised adjacency times z, without forming that matrix.

    z is [..., stocks, width], `incidence` is [..., stocks, edges], and the edges' `weights` are [..., edges].
    """
    stock = (incidence @ weights[..., None]).clamp_min(1e-6).rsqrt()
    edges = incidence.mT @ (stock * z) * (weights / incidence.sum(-2).clamp_min(1e-6))[..., None]
    return stock * (incidence @ edges)


class Hypergraph(nn.Module):
    """Wavelets as a polynomial in the attended adjacency; for EST-4, a learned filter on the static one's spectrum.

    `incidence` and `weights` describe the edges that are the same on every date.
    """

    incidence: Tensor
    weights: Tensor
    basis: Tensor

    def __init__(self, width: int, incidence: Tensor, weights: Tensor, ablation: int) -> None:
        super().__init__()
        self.register_buffer("incidence", incidence)
        self.register_buffer("weights", weights)
        self.mix = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(2))
        for weight in self.mix.parameters():  # torch's default scale leaves the peers too faint to be learned.
            nn.init.kaiming_uniform_(weight, 0.1)
        self.fourier = fourier = ablation == 4
        self.attends = ablation not in (3, 4)  # With sectors alone, a stock has one edge and nothing to choose.
        self.filters = nn.Parameter(
            torch.ones(2, len(incidence) if fourier else ORDER + 1) / (1 if fourier else ORDER + 1)
        )
        if fourier:
            identity = torch.eye(len(incidence))
            self.register_buffer("basis", torch.linalg.eigh(identity - propagate(identity, incidence, weights))[1])
        if self.attends:
            self.project, self.attend = nn.Linear(width, width, bias=False), nn.Parameter(torch.randn(2, width) / 4)

    def forward(self, z: Tensor, mask: Tensor, clusters: Tensor | None = None, value: Tensor | None = None) -> Tensor:
        """Convolve z [B, stocks, width] among the stocks in `mask`.

        `clusters` [B, stocks, clusters] adds each date's own edges. Then an edge weighs its members' market `value`
        [B, stocks], or all edges weigh the same.
        """
        present = mask[..., None]
        incidence, weights = self.incidence * present, self.weights
        if clusters is not None:
            incidence = torch.cat([incidence, clusters * present], dim=-1)
            totals = torch.ones_like(incidence[:, 0]) if value is None else (incidence * value[..., None]).sum(1)
            weights = functional.normalize(totals, 1)
        incidence = self._attended(z, incidence) if self.attends else incidence
        for mix, filters in zip(self.mix, self.filters, strict=True):
            hops = [mix(z) * present]
            if self.fourier:
                z = functional.leaky_relu(self.basis @ (filters[:, None] * (self.basis.T @ hops[0])), 0.1)
                continue
            for _ in range(ORDER):
                hops.append(propagate(hops[-1], incidence, weights))
            z = functional.leaky_relu((torch.stack(hops) * filters[:, None, None, None]).sum(0), 0.1)
        return z

    def _attended(self, z: Tensor, incidence: Tensor) -> Tensor:
        stocks = self.project(z)
        edges = incidence.transpose(1, 2) @ stocks / incidence.sum(1).clamp_min(1)[..., None]
        scores = functional.leaky_relu((stocks @ self.attend[0])[..., None] + (edges @ self.attend[1])[:, None])
        return scores.masked_fill(incidence == 0, -1e4).softmax(-1) * incidence
