"""MSGformer: a graph over the variables, attention within a window's strongest periods, and then a Transformer."""

from collections.abc import Mapping
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from featurestore import Price, Window
from featurestore.plugin import Input, Label, Neural, NeuralSettings, Shapes

from .layers import Dropout, MixHop, encoder, hop_matrices, positions

VARIABLES = ("open", "high", "low", "close", "volume")
WIDTH, HEADS, SCALES = 64, 8, 3


class MsgformerSettings(NeuralSettings):
    """`scales` and `transformer` switch the network's two halves.

    `mixing` weighs a window's three strongest periods. The paper's "softmax" of their amplitudes saturates on prices,
    so that the strongest gets all the weight. "share" gives each its share of their total amplitude.
    """

    scales: bool = True
    mixing: Literal["softmax", "share"] = "softmax"
    transformer: bool = True
    window: int = Field(96, ge=8)
    dropout: float = Field(0.2, ge=0, lt=1)
    test: float | str = 0.1
    lr: float = 1e-4
    batch_size: int = 32
    epochs: int = 10
    patience: int = 3


class VariableGraph(nn.Module):
    """Spreads each step over one node for each variable, mixes the nodes over a learned graph, and gathers them."""

    def __init__(self, nodes: int) -> None:
        super().__init__()
        self.ends = nn.Parameter(torch.randn(2, nodes, 10))
        self.spread, self.hop = nn.Linear(WIDTH, nodes * 16), MixHop(16, 32, depth=2)
        self.gather, self.norm = nn.Linear(nodes * 32, WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        # Spreading, hopping and projecting are all linear and the same for every step, so they make one matrix.
        hops = hop_matrices((self.ends[0] @ self.ends[1].T).relu().softmax(-1), self.hop.depth, retain=0.3)
        mix = torch.einsum("jnm,joc->nomc", hops, self.hop.weights()).flatten(2).flatten(0, 1)
        bias = mix @ self.spread.bias + self.hop.project.bias.repeat(hops.shape[-1])
        return self.norm(x + self.gather(functional.gelu(functional.linear(x, mix @ self.spread.weight, bias))))


class SegmentAttention(nn.Module):
    """Causal attention within segments of each sample's own period. A mask does what folding by period would."""

    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.project, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.feed = nn.Sequential(nn.Linear(WIDTH, 128), nn.GELU(), nn.Linear(128, WIDTH))
        self.norms, self.dropout = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(2)), Dropout(dropout)

    def forward(self, x: Tensor, periods: Tensor) -> Tensor:
        segment = torch.arange(x.shape[1], device=x.device) // periods[:, None]
        allowed = (segment[:, :, None] == segment[:, None]).tril()[:, None]
        query, key, value = self.project(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value, allowed).transpose(1, 2).flatten(2)
        x = self.norms[0](x + self.dropout(self.out(attended)))
        return self.norms[1](x + self.dropout(self.feed(x)))


class ScaleBlock(nn.Module):
    """Periods are chosen for each sample. Averaged over a batch, later windows would shape earlier forecasts."""

    def __init__(self, nodes: int, settings: MsgformerSettings) -> None:
        super().__init__()
        self.graphs = nn.ModuleList(VariableGraph(nodes) for _ in range(SCALES))
        self.attention, self.mixing = SegmentAttention(settings.dropout), settings.mixing

    def strongest(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each sample's strongest periods, and their weights. Both are [B, SCALES]."""
        amplitudes, frequencies = torch.fft.rfft(x.float(), dim=1).abs().mean(-1)[:, 1:].topk(SCALES)
        weights = amplitudes.softmax(-1) if self.mixing == "softmax" else functional.normalize(amplitudes, 1)
        return x.shape[1] // (frequencies + 1), weights

    def forward(self, x: Tensor) -> Tensor:
        (periods, weights), mixed = self.strongest(x), x
        for scale, graph in enumerate(self.graphs):
            mixed = mixed + weights[:, scale, None, None] * self.attention(graph(x), periods[:, scale])
        return mixed


class Network(nn.Module):
    positions: Tensor

    def __init__(self, length: int, variables: int, settings: MsgformerSettings) -> None:
        super().__init__()
        self.embed = nn.Conv1d(variables, WIDTH, 3, padding=1, padding_mode="replicate")
        self.register_buffer("positions", positions(length, WIDTH))
        self.blocks = nn.Sequential(*(ScaleBlock(variables, settings) for _ in range(2 * settings.scales)))
        self.encoder = encoder(WIDTH, HEADS, 128, 2 * settings.transformer, settings.dropout)
        self.decoder = (
            nn.TransformerDecoderLayer(WIDTH, HEADS, 128, settings.dropout, batch_first=True)
            if settings.transformer
            else None
        )
        self.head = nn.Linear(WIDTH, 1)

    def forward(self, x: Tensor) -> Tensor:
        steps = self.encoder(self.blocks(self.embed(x.transpose(1, 2)).transpose(1, 2) + self.positions))
        return self.head((self.decoder(steps[:, -1:], steps) if self.decoder else steps)[:, -1])


class Msgformer(Neural):
    """Forecasts the next close from a window of open, high, low, close and volume."""

    name = recipe = "msgformer"
    Settings = MsgformerSettings
    channel = VARIABLES.index("close")

    def unused_settings(self) -> dict[str, str]:
        unused = super().unused_settings() | ({} if self.settings.scales else {"mixing": "with scales=false"})
        has_dropout = self.settings.scales or self.settings.transformer
        return unused | ({} if has_dropout else {"dropout": "with both its halves off"})

    def inputs(self) -> dict[str, Input]:
        """Scaling each window makes an earlier z-score by the training rows cancel, so there is none."""
        return {"x": Window(VARIABLES, self.settings.window, scale="window", nulls="mask")}

    def label(self) -> Label:
        return Price(self.settings.horizon)

    def network(self, shapes: Shapes, fitted: Mapping[str, Tensor]) -> nn.Module:
        return Network(shapes["x"][0], shapes["x"][1], self.settings)
