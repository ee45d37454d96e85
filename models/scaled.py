"""Networks on chart-scaled windows: a small 1D CNN, and Jiang, Kelly and Xiu's image CNNs."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from featurestore import Chart, Direction, Rank, ScaledWindow
from featurestore.plugin import Array, Dataset, Input, Label, Neural, NeuralSettings, Shapes

# For each number of days: the blocks, and the first one's vertical stride and dilation.
IMAGE_NETWORKS = {5: (2, 1, 1), 20: (3, 3, 2), 60: (4, 3, 3)}


class ScaledCnnSettings(NeuralSettings):
    horizon: int = 5
    embargo: int = 10
    seeds: int = 3
    batch_size: int = 1024
    patience: int = 5


class WindowNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv1d(6, 32, 5, padding="same"), nn.ReLU(), nn.Conv1d(32, 64, 5, padding="same"), nn.ReLU()
        )
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(128, 1))

    def forward(self, x: Tensor) -> Tensor:
        maps = self.body(x.transpose(1, 2))
        return self.head(torch.cat([maps.mean(-1), maps.amax(-1)], dim=-1))


class ScaledCnn(Neural):
    """Forecasts the five-day return's rank from a chart-scaled window of 20 bars."""

    name, recipe = "scaled-cnn", "scaled"
    Settings = ScaledCnnSettings

    def inputs(self) -> dict[str, Input]:
        return {"x": ScaledWindow(20)}

    def label(self) -> Label:
        return Rank(self.settings.horizon)

    def network(self, shapes: Shapes, fitted: Mapping[str, Tensor]) -> nn.Module:
        return WindowNetwork()


class ImageSettings(ScaledCnnSettings):
    days: Literal[5, 20, 60] = 20
    seeds: int = 5
    batch_size: int = 128
    patience: int = 2
    lr: float = 1e-5


class ImageNetwork(nn.Module):
    pixels: Tensor

    def __init__(self, shape: list[int], days: int, pixels: Tensor) -> None:
        super().__init__()
        self.register_buffer("pixels", pixels)
        blocks, stride, dilation = IMAGE_NETWORKS[days]
        self.body = nn.Sequential()
        for block in range(blocks):
            out, first = 64 << block, block == 0
            spacing = {"stride": (stride, 1), "dilation": (dilation, 1)} if first else {}
            self.body.append(nn.Conv2d(1 if first else out // 2, out, (5, 3), padding=(2, 1), **spacing))  # type: ignore[arg-type]
            self.body.extend([nn.BatchNorm2d(out), nn.LeakyReLU(0.01), nn.MaxPool2d((2, 1), ceil_mode=True)])
        with torch.no_grad():
            size = self.body.eval()(torch.zeros(1, *shape)).numel()
        self.head = nn.Sequential(nn.Flatten(), nn.Dropout(0.5), nn.Linear(size, 2))
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.xavier_uniform_(layer.weight)

    def forward(self, image: Tensor) -> Tensor:
        return self.head(self.body((image - self.pixels[0]) / self.pixels[1]))


class PriceImageCnn(Neural):
    """Forecasts the probability of a rise from a black-and-white price image."""

    name = recipe = "jkx-cnn"
    Settings = ImageSettings

    def inputs(self) -> dict[str, Input]:
        return {"image": Chart(f"jkx_{self.settings.days}")}

    def label(self) -> Label:
        return Direction(self.settings.horizon)

    def prepare(self, train: Dataset) -> dict[str, Array]:
        images = train.read(train.rows[:: max(1, len(train) // 2000)])["image"]
        return {"pixels": np.array([images.mean(), images.std()], np.float32)}

    def network(self, shapes: Shapes, fitted: Mapping[str, Tensor]) -> nn.Module:
        return ImageNetwork(shapes["image"], self.settings.days, fitted["pixels"])

    def loss(self, output: Tensor, target: Tensor) -> Tensor:
        return functional.cross_entropy(output, target.long())

    def forecast(self, output: Tensor) -> Tensor:
        return output.softmax(-1)[:, 1]
