"""The `embeddings` table: a vector for each distinct value of a column of text."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from featurestore.plugin import Column, ColumnLookup, Context, Cost, FeaturestoreError

from .embedder import Embedder, EncoderOptions


class Embeddings(ColumnLookup):
    """A table that names no `encoder` uses the one under `[embeddings]`, with its settings."""

    name = "embeddings"
    Options = EncoderOptions

    def __init__(self, options: EncoderOptions, context: Context) -> None:
        if "encoder" not in options.model_fields_set:
            shared = {key: value for key, value in context.options.get(self.name, {}).items() if key != "input"}
            options = EncoderOptions.parse(shared | options.model_dump(exclude_unset=True), self.name)
        super().__init__(options, context)
        if "input" not in options.model_fields_set and "analyses" not in context.declared:
            raise FeaturestoreError(
                f'{self.table} needs texts; add analyses to --pipelines, or name a column with input = "TABLE.COLUMN".'
            )
        self.read_column(context.column(options.input, "text", "category", events=True), context)
        self.embedder = Embedder(options, context, self.table)
        self.lineage, self.meaning, self.files = self.embedder.facts, self.embedder.meaning, self.embedder.files
        pooled, width = "CLS token's" if options.pooling == "cls" else "mean", self.lineage["width"]
        columns = [
            Column("vector", f"The {pooled} last hidden state, {width} wide", "vector", width=width),
            *(Column(f"p_{label}", f"The probability of {label}") for label in self.lineage["labels"]),
        ]
        self.columns = [replace(column, inputs=(self.reference.key,)) for column in columns]

    def estimate(self, requests: pa.Table) -> Cost:
        return Cost(len(self.embedder.missing(requests[self.input_name].to_pylist())))

    def prepare(self, requests: pa.Table) -> None:
        self.embedder.prepare(requests[self.input_name].to_pylist())

    def compute(self, requests: pa.Table) -> pa.Table:
        values, width = self.embedder.vectors(requests[self.input_name].to_pylist()), self.lineage["width"]
        offsets = np.arange(len(values) + 1, dtype=np.int32) * width
        columns = {self.key: requests[self.key], "vector": pa.ListArray.from_arrays(offsets, values[:, :width].ravel())}
        return pa.table(
            columns | {column.name: values[:, width + index] for index, column in enumerate(self.columns[1:])}
        )
