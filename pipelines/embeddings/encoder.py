"""A Hugging Face text encoder, run in length-sorted batches on the best device at hand."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch

from featurestore.plugin import Array, FeaturestoreError, first_line

from .revisions import commit_of

BATCH_TOKENS = {"cpu": 2048, "mps": 8192, "cuda": 65_536}


def best_device() -> str:
    """Return the fastest device that torch can use."""
    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"


def best_precision() -> str:
    """Return bf16 only where the hardware has it. Emulated, it is slower than fp32."""
    if best_device() == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    return "bf16" if best_device() == "cpu" and torch.cpu._is_avx512_bf16_supported() else "fp32"


class Encoder:
    """A loaded model. `revision` is its commit, and `labels` name the classes of any classification head."""

    def __init__(self, name: str, revision: str | None, precision: str) -> None:
        os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
        import transformers

        verbosity = transformers.logging.get_verbosity()
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.revision = commit_of(name, revision, ask_hub=True) or revision
        try:
            self._load(transformers, name, self.revision, torch.bfloat16 if precision == "bf16" else torch.float32)
        except Exception as error:  # The hub, the config, the tokenizer and torch each have their own errors.
            raise FeaturestoreError(
                f"Cannot load the encoder {name} ({first_line(error)[:120]}); name another with --encoder, "
                "or leave embeddings out of --pipelines."
            ) from error
        finally:
            transformers.logging.set_verbosity(verbosity)

    def _load(self, transformers: Any, name: str, revision: str | None, dtype: torch.dtype) -> None:
        config, _ = transformers.PreTrainedConfig.get_config_dict(name, revision=revision)
        classifies = any("SequenceClassification" in kind for kind in config.get("architectures") or ())
        if "model_type" in config:
            tokenizer, network = transformers.AutoTokenizer, transformers.AutoModelForSequenceClassification
            network = network if classifies else transformers.AutoModel
        else:  # finbert-tone's form, which the Auto classes refuse
            tokenizer = transformers.BertTokenizer
            network = transformers.BertForSequenceClassification if classifies else transformers.BertModel
        source = {"revision": revision, "trust_remote_code": False}
        self._tokenizer = tokenizer.from_pretrained(name, **source)
        model, loading = network.from_pretrained(
            name, dtype=dtype, weights_only=True, output_loading_info=True, **source
        )
        if random := [key for key in loading["missing_keys"] if classifies or "pooler" not in key]:
            raise ValueError(f"it has no weights for {random[0]}")
        self._model = model.to(best_device()).eval()
        self.width: int = model.config.hidden_size
        named = model.config.id2label if classifies else {}
        self.labels = [re.sub(r"\W", "_", str(named[index]).lower()) for index in range(len(named))]

    def encode(self, texts: Sequence[str], pooling: str, max_length: int) -> Iterator[tuple[list[int], Array]]:
        """Batches of positions in `texts`, and for each its vector followed by its class probabilities.

        A batch holds texts of one length, so there is no padding to compute or to change a result.
        """
        limit = min(max_length, self._tokenizer.model_max_length, self._model.config.max_position_embeddings)
        tokens = self._tokenizer(list(texts), truncation=True, max_length=limit)["input_ids"]
        order = sorted(range(len(tokens)), key=lambda index: len(tokens[index]))
        for length, group in groupby(order, lambda index: len(tokens[index])):
            indices, size = list(group), max(1, BATCH_TOKENS[best_device()] // length)
            for start in range(0, len(indices), size):
                batch = indices[start : start + size]
                yield batch, self._run(torch.tensor([tokens[index] for index in batch]), pooling)

    def _run(self, tokens: torch.Tensor, pooling: str) -> Array:
        with torch.inference_mode():
            output = self._model(input_ids=tokens.to(self._model.device), output_hidden_states=bool(self.labels))
            hidden = (output.hidden_states[-1] if self.labels else output.last_hidden_state).float()
            columns = [hidden[:, 0] if pooling == "cls" else hidden.mean(dim=1)]
            columns += [output.logits.float().softmax(dim=-1)] if self.labels else []
            return np.asarray(torch.cat(columns, dim=1).cpu())
