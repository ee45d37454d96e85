"""A Chronos time-series model, run through its makers' library."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from featurestore.plugin import Array, FeaturestoreError

from .encoder import Batches, Encoder, best_device, inference, padded, runs_of, side_by_side

BATCH_VALUES = {"cpu": 8192, "mps": 32_768, "cuda": 262_144}


class WindowEncoder(Encoder):
    """Embeds windows of `settings["window"]` numbers, as the mean of the model's last hidden states."""

    reads = "windows of numbers"

    def _load(self, transformers: Any, config: dict[str, Any]) -> None:
        if config and "chronos_config" not in config:
            raise ValueError("it is no Chronos model")
        from chronos import BaseChronosPipeline

        self._pipeline = BaseChronosPipeline.from_pretrained(
            self.name, dtype=self._dtype, weights_only=True, **self._source
        )
        self._pipeline.inner_model.to(best_device()).eval()
        window, limit = self.settings["window"], self._pipeline.model_context_length
        if window > limit:
            raise FeaturestoreError(f"The encoder {self.name} reads at most {limit} numbers; shorten the {window}.")
        self.width = self._run(torch.ones(1, window)).shape[1]

    def encode(self, values: Sequence[Sequence[float | None]]) -> Batches:
        size = max(1, BATCH_VALUES[best_device()] // self.settings["window"])

        def embed(batch: Sequence[int]) -> Array:
            windows = torch.from_numpy(np.array([values[at] for at in batch], np.float32))
            return self._run(padded(windows, size))[: len(batch)]

        return side_by_side(embed, runs_of(range(len(values)), size))

    def _run(self, windows: torch.Tensor) -> Array:
        with inference():
            states, _ = self._pipeline.embed(list(windows))
            # Some Chronos models give a list, with a further axis for the series of each input.
            hidden = torch.stack(list(states)).float()
            return np.asarray(hidden.flatten(1, -2).mean(dim=1).cpu())
