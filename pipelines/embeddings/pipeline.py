"""The `embeddings` table."""

import numpy as np
import pyarrow as pa

from featurestore.builder.plugins.context import Context
from featurestore.builder.plugins.stages import Lookup
from featurestore.errors import FeaturestoreError
from featurestore.store.manifest import Column

from .embedder import Embedder, EncoderOptions


class Embeddings(Lookup):
    name = "embeddings"
    Options = EncoderOptions
    key, needs = "text_id", ("text",)

    def __init__(self, options: EncoderOptions, context: Context, source: str = "texts", table: str = name) -> None:
        super().__init__(options, context)
        if source == "texts" and "analyses" not in context.recipe.pipelines:
            raise FeaturestoreError("embeddings needs texts; add analyses to --pipelines.")
        self.source, self.table = source, table
        self.embedder = Embedder(options, context, table)
        self.lineage = facts = self.embedder.facts
        self.meaning = self.embedder.meaning
        pooled = "CLS token's" if options.pooling == "cls" else "mean"
        self.columns = [
            Column(
                "vector",
                f"The {pooled} last hidden state, {facts['width']} wide",
                "vector",
                inputs=("text",),
                width=facts["width"],
            ),
            *(Column(f"p_{label}", f"The probability of {label}", inputs=("text",)) for label in facts["labels"]),
        ]

    def prepare(self, requests: pa.Table) -> None:
        self.embedder.prepare(requests["text"].to_pylist())

    def compute(self, requests: pa.Table) -> pa.Table:
        values, width = self.embedder.vectors(requests["text"].to_pylist()), self.lineage["width"]
        offsets = np.arange(len(values) + 1, dtype=np.int32) * width
        columns = {
            "text_id": requests["text_id"],
            "vector": pa.ListArray.from_arrays(offsets, values[:, :width].ravel()),
        }
        return pa.table(
            columns | {column.name: values[:, width + index] for index, column in enumerate(self.columns[1:])}
        )
