"""CIRGNN: visibility graphs of eleven series decide how strongly each series informs another."""

from collections.abc import Mapping
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from featurestore import Graph, Price, Snapshot, Window
from featurestore.plugin import Array, EnsembleFit, Input, Label, Neural, NeuralSettings, Shapes

from .layers import top_k
from .temporal_graph import TemporalGraphNetwork

SERIES = ("open", "high", "low", "close", "volume", "amount", "sma_10", "ema_10", "mom_10", "willr_pos_10", "bop")


class CirgnnSettings(NeuralSettings):
    """`ablation`: 1 takes similarity from correlations, 2 learns no relations, and 3 has only the raw price nodes."""

    ablation: int = Field(0, ge=0, le=3)
    window: int = Field(30, ge=2, le=65)
    top_k: int = Field(5, gt=0)
    channels: int = Field(16, gt=0, multiple_of=2)
    depth: int = Field(3, gt=0)
    retain: float = Field(0.05, ge=0, le=1)
    lr: float = 1e-4
    weight_decay: float = 1e-5
    batch_size: int = 32
    clip: float | None = 5


class Network(nn.Module):
    def __init__(self, length: int, nodes: int, settings: CirgnnSettings) -> None:
        super().__init__()
        self.k = settings.top_k
        self.theta = None if settings.ablation == 2 else nn.Parameter(torch.randn(nodes, nodes) / 3)
        self.backbone = TemporalGraphNetwork(
            length, nodes, Cirgnn.channel, settings.channels, settings.depth, settings.retain
        )

    def relations(self, x: Tensor, graph: Tensor | None = None) -> Tensor:
        """[B, nodes, nodes]. An edge's direction is the same for all samples; its strength follows their similarity."""
        shapes = functional.normalize(x.transpose(1, 2) if graph is None else graph.flatten(2), dim=-1)
        similarity = (shapes @ shapes.transpose(1, 2)).abs()
        return top_k(
            similarity if self.theta is None else (3 * similarity * (self.theta - self.theta.T)).tanh().relu(), self.k
        )

    def forward(self, x: Tensor, graph: Tensor | None = None) -> Tensor:
        return self.backbone(x, self.relations(x, graph))


class Cirgnn(Neural):
    """Forecasts the next close from a window of eleven series and their visibility graphs."""

    name = recipe = "cirgnn"
    Settings = CirgnnSettings
    channel = SERIES.index("close")

    def inputs(self) -> dict[str, Input]:
        series, window = SERIES[: 4 if self.settings.ablation == 3 else None], self.settings.window
        graph = {} if self.settings.ablation == 1 else {"graph": Graph(series, window)}
        return {"x": Window(series, window, scale="window", nulls="mask"), **graph}

    def label(self) -> Label:
        return Price(self.settings.horizon)

    def network(self, shapes: Shapes, fitted: Mapping[str, Tensor]) -> nn.Module:
        return Network(shapes["x"][0], shapes["x"][1], self.settings)

    def explain(
        self, snapshot: Snapshot, fold: Mapping[str, Any], fit: EnsembleFit
    ) -> dict[str, tuple[list[str], Array]]:
        test = self.dataset(snapshot).between(*fold["dates"]["test"][:2])
        batch, network = next(test.batches(1024, shuffle=True)), self.load(fit)[0].cpu()
        assert isinstance(network, Network)
        matrix = network.relations(batch["x"], batch.get("graph")).detach().mean(0).numpy()
        return {"Learned relations: what each row takes from each column": (list(SERIES[: len(matrix)]), matrix)}
