"""A Hugging Face text encoder, run in batches of texts that have one length."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch

from featurestore.plugin import Array

from .embedder import SPECIAL_TOKENS, may_exceed
from .encoder import Batches, Encoder, best_device, inference, runs_of, side_by_side

BATCH_TOKENS = {"cpu": 2048, "mps": 8192, "cuda": 65_536}
# The tokenizer holds about 100 bytes for each character that it is given.
GROUP_CHARACTERS = 2_000_000


class TextEncoder(Encoder):
    """Embeds texts. `limit` is the most tokens that it reads at once, special ones included."""

    reads = "texts"

    def _load(self, transformers: Any, config: dict[str, Any]) -> None:
        classifies = any("SequenceClassification" in kind for kind in config.get("architectures") or ())
        if "model_type" in config:
            tokenizer, network = transformers.AutoTokenizer, transformers.AutoModelForSequenceClassification
            network = network if classifies else transformers.AutoModel
        else:  # finbert-tone's form, which the Auto classes refuse
            tokenizer = transformers.BertTokenizer
            network = transformers.BertForSequenceClassification if classifies else transformers.BertModel
        self._model, _ = self._load_weights(network, needs_pooler=classifies)
        if self._model.main_input_name != "input_ids" or "chronos_config" in config:
            raise ValueError("it is no text model")
        self._tokenizer = tokenizer.from_pretrained(self.name, **self._source)
        self._trained_pooling = self._read_pooling(transformers)
        described = self._model.config
        self.width = described.hidden_size
        named = described.id2label if classifies else {}
        self.labels = [re.sub(r"\W", "_", str(named[index]).lower()) for index in range(len(named))]
        self._independent_labels = len(named) == 1 or config.get("problem_type") == "multi_label_classification"
        most = self.settings["max_length"]
        self.limit: int = min(
            most, self._tokenizer.model_max_length, getattr(described, "max_position_embeddings", most)
        )

    @property
    def facts(self) -> dict[str, Any]:
        activation = {"activation": "sigmoid"} if self.labels and self._independent_labels else {}
        pooling = {"trained_pooling": self._trained_pooling} if self._trained_pooling else {}
        return super().facts | activation | pooling | {"token_limit": self.limit}

    def _read_pooling(self, transformers: Any) -> str | None:
        """Give the pooling that a sentence-transformers model was trained with. Other models do not state one."""
        try:
            file = transformers.utils.cached_file(self.name, "1_Pooling/config.json", revision=self.revision)
        except OSError:
            return None
        stated = json.loads(Path(file).read_text())
        # Earlier versions of the library wrote a flag for each mode, such as `pooling_mode_mean_tokens`.
        flagged = [key for key, is_on in stated.items() if key.startswith("pooling_mode_") and is_on]
        modes = stated.get("pooling_mode") or [re.sub("^pooling_mode_|_tokens?$", "", key) for key in flagged]
        return modes if isinstance(modes, str) else " and ".join(modes)

    def too_long(self, texts: Sequence[str]) -> Array:
        """Say which texts have more tokens than the limit. Returns bool of shape (texts,)."""
        suspects = [at for at, text in enumerate(texts) if may_exceed(text, self.limit)]
        found = np.zeros(len(texts), bool)
        for group in _groups(texts, suspects):
            tokens = self._tokenize([texts[at] for at in group], truncation=True, max_length=self.limit + 1)
            found[group] = [len(one) > self.limit for one in tokens]
        return found

    def encode(self, values: Sequence[str]) -> Batches:
        # Texts of about one length are tokenized together, so that batches are full.
        for group in _groups(values, sorted(range(len(values)), key=lambda at: len(values[at]))):
            texts = [values[at] for at in group]
            if self.settings.get("chunks") and any(may_exceed(text, self.limit) for text in texts):
                batches = self._encode_chunks(texts)
            else:
                batches = self._encode_tokens(self._tokenize(texts, truncation=True, max_length=self.limit))
            for positions, vectors in batches:
                yield [group[at] for at in positions], vectors

    def _encode_chunks(self, texts: list[str]) -> Batches:
        """Cut texts into consecutive chunks, and average each text's results, weighted by the chunks' tokens."""
        found = self._tokenizer(texts, return_special_tokens_mask=True, verbose=False)
        chunks, owners, weights = [], [], []
        for owner, (tokens, special) in enumerate(zip(found["input_ids"], found["special_tokens_mask"], strict=True)):
            own = np.flatnonzero(np.equal(special, 0))
            first, stop = (own[0], own[-1] + 1) if len(own) else (0, 0)
            room = self.limit - (len(tokens) - (stop - first))
            for start in range(first, max(stop, first + 1), room):
                piece = tokens[start : min(start + room, stop)]
                chunks.append(tokens[:first] + piece + tokens[stop:])
                owners.append(owner)
                weights.append(max(len(piece), 1))
        counts = Counter(owners)
        done: dict[int, dict[int, Array]] = defaultdict(dict)
        for positions, vectors in self._encode_tokens(chunks):
            means = {}
            for chunk, vector in zip(positions, vectors, strict=True):
                done[owner := owners[chunk]][chunk] = vector
                if len(done[owner]) == counts[owner]:
                    numbers, results = zip(*sorted(done.pop(owner).items()), strict=True)
                    means[owner] = np.average(results, axis=0, weights=[weights[number] for number in numbers])
            if means:
                yield list(means), np.array(list(means.values()), np.float32)

    def _encode_tokens(self, tokens: list[list[int]]) -> Batches:
        """A batch holds texts of one length, so there is no padding to compute or to change a result."""
        order = sorted(range(len(tokens)), key=lambda at: len(tokens[at]))
        batches = (
            batch
            for length, group in groupby(order, lambda at: len(tokens[at]))
            for batch in runs_of(list(group), max(1, BATCH_TOKENS[best_device()] // max(length, 1)))
        )
        return side_by_side(lambda batch: self._run(torch.tensor([tokens[at] for at in batch])), batches)

    def _tokenize(self, texts: list[str], **options: Any) -> list[list[int]]:
        return self._tokenizer(texts, return_attention_mask=False, return_token_type_ids=False, **options)["input_ids"]

    def _run(self, tokens: torch.Tensor) -> Array:
        if not tokens.shape[1]:  # A tokenizer that adds no special token can leave nothing of a text.
            return np.zeros((len(tokens), self.width + len(self.labels)), np.float32)
        with inference():
            output = self._model(input_ids=tokens.to(self._model.device), output_hidden_states=bool(self.labels))
            hidden = (output.hidden_states[-1] if self.labels else output.last_hidden_state).float()
            columns = [hidden[:, 0] if self.settings["pooling"] == "cls" else hidden.mean(dim=1)]
            if self.labels:
                logits = output.logits.float()
                columns.append(logits.sigmoid() if self.settings.get("activation") else logits.softmax(dim=-1))
            return np.asarray(torch.cat(columns, dim=1).cpu())


def _groups(texts: Sequence[str], positions: Sequence[int]) -> Iterator[list[int]]:
    """Cut some positions into runs whose texts have about `GROUP_CHARACTERS` in all."""
    totals = np.cumsum([len(texts[at]) + SPECIAL_TOKENS for at in positions]) // GROUP_CHARACTERS
    for _, run in groupby(zip(totals, positions, strict=True), lambda pair: pair[0]):
        yield [at for _, at in run]
