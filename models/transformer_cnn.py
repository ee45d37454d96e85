"""The LLM-augmented Transformer-CNN: a sequence, a chart and an analyst's text, joined by a small head."""

import itertools
from collections.abc import Mapping
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from featurestore import Chart, FeaturestoreError, LogReturn, Text, Window
from featurestore.plugin import Input, Label, Neural, NeuralSettings, Shapes

from .layers import Last, positions

WIDTH, HEADS = 64, 4


class TransformerCnnSettings(NeuralSettings):
    sequence: Literal["linear", "softmax", "lstm", "off"] = "linear"
    chart: bool = True
    text: bool = True
    dropout: float = Field(0.5, ge=0, lt=1)
    horizon: int = 5
    valid: float | int | str = 0.1
    batch_size: int = 64


class AttentionLayer(nn.Module):
    def __init__(self, linear: bool) -> None:
        super().__init__()
        self.linear, self.project, self.out = linear, nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.feed = nn.Sequential(nn.Linear(WIDTH, 256), nn.ReLU(), nn.Linear(256, WIDTH))
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.project(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        if self.linear:
            query, key = query.relu() + 1e-6, key.relu() + 1e-6
            attended = (
                query @ (key.transpose(-1, -2) @ value) / (query * key.sum(-2, keepdim=True)).sum(-1, keepdim=True)
            )
        else:
            attended = functional.scaled_dot_product_attention(query, key, value)
        x = self.norms[0](x + self.out(attended.transpose(1, 2).flatten(2)))
        return self.norms[1](x + self.feed(x))


class Sequence(nn.Module):
    positions: Tensor

    def __init__(self, length: int, features: int, linear: bool) -> None:
        super().__init__()
        self.embed, self.layers = (
            nn.Linear(features, WIDTH),
            nn.Sequential(AttentionLayer(linear), AttentionLayer(linear)),
        )
        self.register_buffer("positions", positions(length, WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(self.embed(x) + self.positions)[:, -1]


def convolution(channels: int, out: int, size: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(channels, out, size, stride, size // 2, bias=False), nn.BatchNorm2d(out)]


class Bottleneck(nn.Module):
    def __init__(self, channels: int, out: int, stride: int) -> None:
        super().__init__()
        narrow = out // 4
        self.shortcut = nn.Sequential(*convolution(channels, out, 1, stride))
        self.body = nn.Sequential(
            *convolution(channels, narrow, 1),
            nn.ReLU(),
            *convolution(narrow, narrow, 3, stride),
            nn.ReLU(),
            *convolution(narrow, out, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        return (self.body(x) + self.shortcut(x)).relu()


def chart_network() -> nn.Module:
    """SC-CNN: [B, 3, 112, 112] to [B, 512]."""
    stem = [*convolution(3, 32, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    blocks = [Bottleneck(32, 128, 1), Bottleneck(128, 256, 2), Bottleneck(256, 512, 2)]
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten())


class Network(nn.Module):
    def __init__(self, shapes: Shapes, settings: TransformerCnnSettings) -> None:
        super().__init__()
        length, features = shapes["x"]
        self.sequence: nn.Module | None = None
        if settings.sequence != "off":
            self.sequence = (
                Last(features, WIDTH)
                if settings.sequence == "lstm"
                else Sequence(length, features, settings.sequence == "linear")
            )
        self.chart = chart_network() if settings.chart else None
        sizes = [WIDTH * (self.sequence is not None) + 512 * settings.chart + shapes.get("text", [0])[0], 500, 100, 25]
        hidden = [
            (nn.Linear(size, out), nn.ReLU(), nn.Dropout(settings.dropout)) for size, out in itertools.pairwise(sizes)
        ]
        self.head = nn.Sequential(*(layer for layers in hidden for layer in layers), nn.Linear(25, 1))

    def forward(self, x: Tensor, chart: Tensor | None = None, text: Tensor | None = None) -> Tensor:
        branches = [self.sequence(x)] if self.sequence else []
        if self.chart is not None and chart is not None:
            branches.append(self.chart(chart.contiguous(memory_format=torch.channels_last) / 255))
        return self.head(torch.cat(branches if text is None else [*branches, text], dim=-1))


class TransformerCnn(Neural):
    """Forecasts the five-day log return from a sequence, a chart and a text vector."""

    name = recipe = "transformer-cnn"
    Settings = TransformerCnnSettings

    def inputs(self) -> dict[str, Input]:
        settings = self.settings
        if settings.sequence == "off" and not settings.chart and not settings.text:
            raise FeaturestoreError("All three branches are off; leave one on.")
        inputs: dict[str, Input] = {"x": Window(["log_return", "volume_log_return"], 30, nulls="mask")}
        return inputs | ({"chart": Chart()} if settings.chart else {}) | ({"text": Text()} if settings.text else {})

    def label(self) -> Label:
        return LogReturn(self.settings.horizon)

    def network(self, shapes: Shapes, fitted: Mapping[str, Tensor]) -> nn.Module:
        return Network(shapes, self.settings)

    def loss(self, output: Tensor, target: Tensor) -> Tensor:
        return functional.huber_loss(output, target)
