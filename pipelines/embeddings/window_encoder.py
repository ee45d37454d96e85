"""A Chronos time-series model, run through its makers' library."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from featurestore.plugin import Array, FeaturestoreError

from .encoder import Batches, Encoder, best_device, padded

BATCH_VALUES = {"cpu": 8192, "mps": 32_768, "cuda": 262_144}
BATCHES_SAVED_TOGETHER = 8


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
        for start in range(0, len(values), size * BATCHES_SAVED_TOGETHER):
            windows = torch.from_numpy(np.array(values[start : start + size * BATCHES_SAVED_TOGETHER], np.float32))
            vectors = [self._run(padded(batch, size))[: len(batch)] for batch in windows.split(size)]
            yield range(start, start + len(windows)), np.concatenate(vectors)

    def _run(self, windows: torch.Tensor) -> Array:
        with torch.inference_mode():
            states, _ = self._pipeline.embed(list(windows))
            # Some Chronos models give a list, with a further axis for the series of each input.
            hidden = torch.stack(list(states)).float()
            return np.asarray(hidden.flatten(1, -2).mean(dim=1).cpu())
