"""Vectors for texts, computed once: a cache keyed by the text and by all that decides its vector."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import Field

from featurestore.plugin import Array, Context, Database, Options, hash_bytes, hash_file, hash_values

from .revisions import first_commit, is_commit

if TYPE_CHECKING:
    from .encoder import Encoder

SCHEMA = "CREATE TABLE IF NOT EXISTS vectors (key TEXT PRIMARY KEY, vector BLOB NOT NULL)"
AT_A_TIME = 50_000
FACTS = ("encoder", "revision", "pooling", "max_length", "precision", "width", "labels")


class EncoderOptions(Options):
    input: str = "analyses.text"
    encoder: str = "ProsusAI/finbert"
    revision: str | None = None
    pooling: Literal["cls", "mean"] = "cls"
    max_length: int = Field(512, gt=2)
    precision: Literal["bf16", "fp32"] | None = None


class Embedder:
    """A dataset keeps the revision and precision that it began with, so an update seldom loads the encoder."""

    def __init__(self, options: EncoderOptions, context: Context, table: str) -> None:
        self._progress = context.build.progress
        self._cache = Database(context.build.cache / "embeddings.sqlite", SCHEMA)
        self._encoder: Encoder | None = None
        self._cache_folder = context.build.cache
        self._follows_branch = not (Path(options.encoder).is_absolute() or is_commit(options.revision))
        asked = options.model_dump(exclude_none=True, exclude={"input"})
        before = context.previous.lineage(table) or context.previous.lineage("embeddings")
        self.files: list[Path] = []
        if Path(options.encoder).is_absolute() and context.build.replay and before.get("encoder") == options.encoder:
            asked["revision"] = before["revision"]
        elif Path(options.encoder).is_absolute() and Path(options.encoder).is_dir():
            self.files = sorted(path for path in Path(options.encoder).iterdir() if path.is_file())
            asked["revision"] = hash_values([hash_file(path) for path in self.files])
        # `revision` is the commit in use, and `branch` is the branch or tag that was asked for, if one was.
        recorded = before | (
            {"revision": before["branch"]} if "branch" in before and not is_commit(options.revision) else {}
        )
        if all(recorded.get(key) == value for key, value in asked.items()):
            self.facts: dict[str, Any] = {key: before[key] for key in (*FACTS, "branch", "commit") if key in before}
            self._pin(kept=True)
            return
        with self._progress.stage("encoder"):
            from .encoder import best_precision

            self.facts = {"revision": None, "precision": best_precision()} | asked
            self._pin(kept=False)
            encoder = self._loaded()
        self.facts |= {"width": encoder.width, "labels": encoder.labels}

    @property
    def meaning(self) -> dict[str, Any]:
        """The facts that decide whether a version's stored vectors can be reused."""
        return {key: self.facts[key] for key in FACTS}

    def _pin(self, kept: bool) -> None:
        """Replace a branch or tag by its commit.

        A dataset of format 1 recorded no commit. It keeps its `revision`, so that its stored vectors keep their
        meaning, and gains the `commit` that it was built with.
        """
        model, revision = self.facts["encoder"], self.facts["revision"]
        if Path(model).is_absolute() or is_commit(revision) or "commit" in self.facts:
            return
        first = first_commit(self._cache_folder, model, revision)  # Loading may download a later commit.
        if is_commit(commit := first if kept else self._loaded().revision):
            self.facts |= {"commit" if kept else "revision": commit} | ({"branch": revision} if revision else {})

    def missing(self, texts: Sequence[str]) -> dict[str, str]:
        """Give the texts that the cache has no vector for, by their keys."""
        by_key = dict(zip(self._keys(texts), texts, strict=True))
        held = self._cache.lookup("vectors", "1", list(by_key))
        return {key: text for key, text in by_key.items() if key not in held}

    def prepare(self, texts: Sequence[str]) -> None:
        """Compute what the cache lacks. Each batch is saved as it ends, so an interrupted run goes on from there."""
        by_key = self.missing(texts)
        missing = list(by_key)
        with self._progress.stage("embeddings", len(missing)) as advance:
            for start in range(0, len(missing), AT_A_TIME):
                keys = missing[start : start + AT_A_TIME]
                batches = self._loaded().encode(
                    [by_key[key] for key in keys], self.facts["pooling"], self.facts["max_length"]
                )
                for indices, vectors in batches:
                    rows = [
                        (keys[index], vector.astype("<f4").tobytes())
                        for index, vector in zip(indices, vectors, strict=True)
                    ]
                    self._cache.write("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)
                    advance(len(rows))

    def vectors(self, texts: Sequence[str]) -> Array:
        """For prepared texts: [len(texts), width + labels] float32."""
        keys = self._keys(texts)
        held = self._cache.lookup("vectors", "vector", keys)
        width = self.facts["width"] + len(self.facts["labels"])
        return np.frombuffer(b"".join(held[key] for key in keys), "<f4").reshape(len(keys), width)

    def _keys(self, texts: Sequence[str]) -> list[str]:
        facts = self.meaning | {"revision": self._revision}
        model, branch = facts["encoder"], self.facts.get("branch")
        if self._follows_branch and facts["revision"] == first_commit(self._cache_folder, model, branch):
            facts["revision"] = branch  # The first commit keeps the keys that format 1 gave its vectors.
        prefix = hash_values(facts)
        return [hash_bytes((prefix + text).encode()) for text in texts]

    @property
    def _revision(self) -> str | None:
        return self.facts.get("commit") or self.facts["revision"]

    def _loaded(self) -> "Encoder":
        if self._encoder is None:
            from .encoder import Encoder

            name = self.facts["encoder"]
            self._encoder = Encoder(name, None if Path(name).is_absolute() else self._revision, self.facts["precision"])
        return self._encoder
