"""The `embeddings` table: a vector for each distinct text, image or window of numbers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pyarrow as pa

from featurestore.plugin import Column, ColumnLookup, Context, Cost, FeaturestoreError, Stage

from ..analyses.fields import prose_of
from .embedder import DEFAULTS, Embedder, EncoderOptions, Modality
from .windows import Windows

# A part holds about this many numbers, which bounds a build's memory whatever the width of the vectors.
PART_VALUES, MAX_PART_ROWS = 4_000_000, 16_384
TEXTS_AT_A_TIME = 100_000
MODALITIES: dict[str, Modality] = {"text": "text", "category": "text", "image": "image", "vector": "window"}
POOLINGS = {"text": ("cls", "mean"), "image": ("model", "cls", "mean"), "window": ("mean",)}
POOLED = {
    "cls": "The CLS token's last hidden state",
    "mean": "The mean last hidden state",
    "model": "The encoder's pooled output",
}


class Embeddings(ColumnLookup):
    """Runs an encoder on a column. A table that names no `encoder` uses the settings of `[embeddings]`."""

    name = "embeddings"
    Options = EncoderOptions
    _advance: Callable[[int], None]

    @classmethod
    def tables(cls, options: EncoderOptions, context: Context) -> list[Stage]:
        table = cls(options, context)
        return [stage for stage in (table._windows, table._hashes, table) if stage]

    def __init__(self, options: EncoderOptions, context: Context) -> None:
        super().__init__(options, context)
        self._progress = context.build.progress
        self._find_input(options, context)
        self.modality = MODALITIES[self.reference.column.kind]
        if options.encoder is None:
            fitting = {"revision", "precision", *DEFAULTS[self.modality]}
            shared = {key: value for key, value in context.options.get(self.name, {}).items() if key in fitting}
            options = EncoderOptions.parse(shared | options.model_dump(exclude_unset=True), self.name)
        self._require_fitting(options)
        if self.modality == "window":
            options = options.model_copy(update={"window": self.reference.column.width})
        self.embedder = Embedder(options, self.modality, context)
        self.lineage, self.meaning, self.files = self.embedder.facts, self.embedder.meaning, self.embedder.files
        width = self.lineage["width"]
        self.part_rows = min(MAX_PART_ROWS, PART_VALUES // width + 1)
        # The probabilities of the events' own texts are named like their other columns, as in `tweets.p_positive`.
        events = [self.reference.table] if self.table == f"{self.reference.table}_embeddings" else []
        columns = [Column("vector", f"{POOLED[self.lineage['pooling']]}, {width} wide", "vector", width=width)]
        for label in self.lineage["labels"]:
            aliases = tuple(f"{table}.p_{label}" for table in events if self.reference.grain == "event")
            columns.append(Column(f"p_{label}", f"The probability of {label}", aliases=aliases))
        self.columns = [replace(column, inputs=(self.reference.key,)) for column in columns]

    def estimate(self, requests: pa.Table) -> Cost:
        return Cost(len(self.embedder.missing(self._cache_keys(requests))))

    @contextmanager
    def running(self, requests: pa.Table) -> Iterator[None]:
        with self._progress.stage(self.table, len(requests)) as self._advance:
            yield

    def prepare(self, requests: pa.Table) -> None:
        """Embed the texts of all periods together, since more texts make fuller batches of one length."""
        if self.modality != "text":
            return
        too_long = 0
        for start in range(0, len(requests), TEXTS_AT_A_TIME):
            self._embed(some := requests.slice(start, TEXTS_AT_A_TIME))
            if self.embedder.is_loaded:  # If not, an earlier build embedded and counted every one of them.
                too_long += self.embedder.encoder().too_long(some[self.input_name].to_pylist()).sum()
        if too_long:
            chunked = self.lineage.get("chunks")
            self.notes.append(
                f"{self.table}: {too_long:,} of {len(requests):,} new texts {'is' if too_long == 1 else 'are'} longer "
                f"than the encoder's limit of {self.embedder.encoder().limit} tokens"
                + (
                    ", and embedded in chunks."
                    if chunked
                    else ", and cut there; set chunks = true to embed them whole."
                )
            )

    def compute(self, requests: pa.Table) -> pa.Table:
        keys = self._cache_keys(requests) if self.modality == "text" else self._embed(requests)
        values, width = self.embedder.vectors(keys), self.lineage["width"]
        offsets = np.arange(len(values) + 1, dtype=np.int32) * width
        columns = {self.key: requests[self.key], "vector": pa.ListArray.from_arrays(offsets, values[:, :width].ravel())}
        return pa.table(columns | {column.name: values[:, width + at] for at, column in enumerate(self.columns[1:])})

    def _embed(self, requests: pa.Table) -> list[str]:
        """Compute the vectors that the cache lacks, and give every request's key in it."""
        missing = self.embedder.missing(keys := self._cache_keys(requests))
        self._advance(len(keys) - len(missing))
        if missing:
            values = requests[self.input_name].take(list(missing.values())).to_pylist()
            self.embedder.compute(dict(zip(missing, values, strict=True)), self._advance)
        return keys

    def _cache_keys(self, requests: pa.Table) -> list[str]:
        return self.embedder.keys(requests[self.key if self.content else self.input_name].to_pylist())

    def _find_input(self, options: EncoderOptions, context: Context) -> None:
        self._windows = None
        if "input" not in options.model_fields_set and "analyses" not in context.declared:
            raise FeaturestoreError(
                f'{self.table} needs texts; add analyses to --pipelines, or name a column with input = "TABLE.COLUMN".'
            )
        if options.window:
            self._windows = Windows(context.feature(options.input), options.window, context)
            self.reference = self.content = self._windows.reference
            self.source, self.key, self.input_name = self._windows.table, "window_id", "window"
            return
        try:
            found = context.column(options.input, "text", "category", "image", "vector", events=True)
            self.read_column(prose_of(found, context), context)
        except FeaturestoreError as error:
            if "of kind number" not in str(error):
                raise
            raise FeaturestoreError(
                f"{options.input} is a column of kind number, where a text, an image or a vector is needed; to embed "
                f"its latest values, give {self.table} their count, such as window = 64."
            ) from None

    def _require_fitting(self, options: EncoderOptions) -> None:
        """Refuse an option that would be ignored for this kind of input."""
        what = f"{self.table} embeds {self.modality}s"
        for option in ("max_length", "chunks", "crop"):
            if getattr(options, option) is not None and option not in DEFAULTS[self.modality]:
                raise FeaturestoreError(f"{what}, to which {option} does not apply; remove that key.")
        if options.pooling not in (None, *POOLINGS[self.modality]):
            choices = " or ".join(POOLINGS[self.modality])
            raise FeaturestoreError(f"{what}, so its pooling can be {choices}; got {options.pooling}.")
