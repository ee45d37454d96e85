"""Vectors that are computed once: a cache keyed by the input's content and by all that decides its vector."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import Field

from featurestore.plugin import Array, Context, Database, FeaturestoreError, Options, hash_bytes, hash_file, hash_values

from .revisions import first_commit, is_commit

if TYPE_CHECKING:
    from .encoder import Encoder

Modality = Literal["text", "image", "window"]

SCHEMA = "CREATE TABLE IF NOT EXISTS vectors (key TEXT PRIMARY KEY, vector BLOB NOT NULL)"
# The options that shape each modality's vectors, with their defaults.
DEFAULTS: dict[Modality, dict[str, Any]] = {
    "text": {"encoder": "ProsusAI/finbert", "pooling": "cls", "max_length": 512, "chunks": True},
    "image": {"encoder": "facebook/dinov2-small", "pooling": "model", "crop": False},
    "window": {"encoder": "amazon/chronos-bolt-tiny", "pooling": "mean", "precision": "fp32"},
}
FACTS = ("encoder", "revision", "pooling", "max_length", "precision", "width", "labels", "activation")
# Format 1 had none of these. They are recorded only where they differ, so that its keys still find its vectors.
USUAL = {"modality": "text", "chunks": False, "crop": False, "window": None}
# No tokenizer makes more than a token of a byte, besides the few special ones that it adds.
SPECIAL_TOKENS = 8


def may_exceed(text: str, limit: int) -> bool:
    """Say whether a text is long enough that it could have more than `limit` tokens."""
    return len(text.encode()) + SPECIAL_TOKENS > limit


class EncoderOptions(Options):
    """The options of an `embeddings` table; see docs/encoders.md. None means the default for the input's kind."""

    input: str = "analyses.text"
    encoder: str | None = None
    revision: str | None = None
    pooling: Literal["cls", "mean", "model"] | None = None
    precision: Literal["bf16", "fp32"] | None = None
    max_length: int | None = Field(None, gt=2)
    chunks: bool | None = None
    crop: bool | None = None
    window: int | None = Field(None, ge=2, le=8192)


class Embedder:
    """One encoder and its cache.

    A dataset keeps the revision and the precision that it began with, so an update seldom loads the model.

    Parameters
    ----------
    options : EncoderOptions
        The table's options.
    modality : {"text", "image", "window"}
        What it embeds.
    context : Context
        Gives the cache folder and the previous version.

    Attributes
    ----------
    facts : dict
        The settings in use, with the model's `width` and `labels`.
    files : list of Path
        The files of a model that lies in a folder.
    """

    def __init__(self, options: EncoderOptions, modality: Modality, context: Context) -> None:
        self._cache = Database(context.build.cache / "embeddings.sqlite", SCHEMA)
        self._cache_folder, self._modality = context.build.cache, modality
        self._encoder: Encoder | None = None
        given = options.model_dump(exclude_none=True, exclude={"input"})
        asked: dict[str, Any] = USUAL | DEFAULTS[modality] | given | {"modality": modality}
        model = Path(asked["encoder"])
        self._follows_branch = not (model.is_absolute() or is_commit(options.revision))
        before = context.previous.lineage(context.table) or context.previous.lineage("embeddings")
        # Unless the options choose a pooling, a model that was trained with its own uses that.
        if options.pooling is None and before.get("encoder") == asked["encoder"]:
            asked["pooling"] = before.get("trained_pooling", asked["pooling"])
        # A table that began by cutting long texts goes on doing so, so that its column keeps one meaning.
        if (
            options.chunks is None
            and (own := context.previous.lineage(context.table)).get("encoder") == asked["encoder"]
        ):
            asked["chunks"] = own.get("chunks", False)
        self.files: list[Path] = []
        if model.is_absolute() and context.build.replay and before.get("encoder") == asked["encoder"]:
            asked["revision"] = before["revision"]
        elif model.is_absolute() and model.is_dir():
            self.files = sorted(path for path in model.iterdir() if path.is_file())
            asked["revision"] = hash_values([hash_file(path) for path in self.files])
        # `revision` is the commit in use, and `branch` is the branch or tag that was asked for, if one was.
        recorded = USUAL | before
        if "branch" in before and not is_commit(options.revision):
            recorded["revision"] = before["branch"]
        unusual = {key: value for key, value in asked.items() if key not in USUAL or value != USUAL[key]}
        if all(recorded.get(key) == value for key, value in asked.items() if key != "chunks"):
            learned = (*FACTS, "branch", "commit", "trained_pooling", "token_limit")
            kept = {key: before[key] for key in learned if key in before}
            self.facts: dict[str, Any] = unusual | kept
            self._pin(kept=True)
            return
        with context.build.progress.stage("encoder"):
            from .encoder import best_precision

            self.facts = {"revision": None, "precision": best_precision()} | unusual
            self._pin(kept=False)
            self.facts |= self.encoder().facts
        if options.pooling is None:
            self.facts["pooling"] = self.facts.get("trained_pooling", DEFAULTS[modality]["pooling"])
            if self.facts["pooling"] not in ("cls", "mean", "model"):
                raise FeaturestoreError(
                    f"{asked['encoder']} was trained with {self.facts['pooling']} pooling, which is not offered; "
                    'choose another encoder, or set pooling = "mean" or "cls".'
                )

    @property
    def meaning(self) -> dict[str, Any]:
        """The facts that decide whether a version's stored vectors can be reused."""
        return {key: self.facts[key] for key in (*FACTS, *USUAL) if key in self.facts}

    @property
    def is_loaded(self) -> bool:
        """Whether the model has had to be loaded."""
        return self._encoder is not None

    def encoder(self) -> Any:
        """Give the `Encoder` of the modality, and load it on first use."""
        if self._encoder is None:
            from .image_encoder import ImageEncoder
            from .text_encoder import TextEncoder
            from .window_encoder import WindowEncoder

            kind = {"text": TextEncoder, "image": ImageEncoder, "window": WindowEncoder}[self._modality]
            name = self.facts["encoder"]
            self._encoder = kind(name, None if Path(name).is_absolute() else self._revision, self.facts)
        return self._encoder

    def keys(self, contents: Sequence[str]) -> list[str]:
        """Give the cache's key for each text, or for each hash of an image or a window."""
        facts: dict[str, Any] = self.meaning | {"revision": self._revision}
        model, branch = facts["encoder"], self.facts.get("branch")
        if self._follows_branch and facts["revision"] == first_commit(self._cache_folder, model, branch):
            facts["revision"] = branch  # The first commit keeps the keys that format 1 gave its vectors.
        # A text that surely fits has the same vector with or without chunks, and so the same key. Judging that by its
        # bytes needs no tokenizer, so cached vectors can be found without the model.
        chunked = [False] * len(contents)
        if facts.pop("chunks", False):
            limit = self.facts.get("token_limit") or self.encoder().limit
            chunked = [may_exceed(text, limit) for text in contents]
        prefixes = {False: hash_values(facts), True: hash_values(facts, "chunks")}
        return [hash_bytes((prefixes[long] + one).encode()) for long, one in zip(chunked, contents, strict=True)]

    def missing(self, keys: Sequence[str]) -> dict[str, int]:
        """Give each distinct key that the cache has no vector for, with a position that it has in `keys`."""
        held = self._cache.lookup("vectors", "1", keys)
        return {key: at for at, key in enumerate(keys) if key not in held}

    def compute(self, inputs: Mapping[str, Any], advance: Callable[[int], None]) -> None:
        """Embed some inputs, given by their keys. Each batch is saved, so an interrupted build goes on from there."""
        keys = list(inputs)
        for positions, vectors in self.encoder().encode(list(inputs.values())) if keys else ():
            rows = [(keys[at], vector.astype("<f4").tobytes()) for at, vector in zip(positions, vectors, strict=True)]
            self._cache.write("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)
            advance(len(rows))

    def vectors(self, keys: Sequence[str]) -> Array:
        """Read vectors from the cache, as float32 of shape (keys, width + labels)."""
        held = self._cache.lookup("vectors", "vector", keys)
        width = self.facts["width"] + len(self.facts["labels"])
        return np.frombuffer(b"".join(held[key] for key in keys), "<f4").reshape(len(keys), width)

    def _pin(self, kept: bool) -> None:
        """Replace a branch or tag by its commit.

        A dataset of format 1 recorded no commit. It keeps its `revision`, so that its stored vectors keep their
        meaning, and gains the `commit` that it was built with.
        """
        model, revision = self.facts["encoder"], self.facts["revision"]
        if Path(model).is_absolute() or is_commit(revision) or "commit" in self.facts:
            return
        first = first_commit(self._cache_folder, model, revision)  # Loading may download a later commit.
        if is_commit(commit := first if kept else self.encoder().revision):
            self.facts |= {"commit" if kept else "revision": commit} | ({"branch": revision} if revision else {})

    @property
    def _revision(self) -> str | None:
        return self.facts.get("commit") or self.facts["revision"]
