"""`llm plan`, `llm try` and `llm replay`: a dataset's prompts, without changing the dataset."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.builder.jobs.workshop import load_frame
from featurestore.builder.plugins.context import Context
from featurestore.builder.recipe import Recipe, amended, normalised
from featurestore.errors import FeaturestoreError
from featurestore.llm import Plan
from featurestore.locations import Location, cache_folder
from featurestore.market.members import from_table
from featurestore.snapshot import load
from featurestore.store.manifest import by_bucket
from featurestore.store.parts import read_parts

from .analysts import ModelAnalyst
from .pipeline import Analyses


@dataclass(frozen=True)
class Replay:
    """Where each reply was found. `changed` counts cached replies that differ from those the version holds."""

    version: str
    prompts: int
    from_version: int
    from_cache: int
    changed: int


class Prompts:
    """The distinct prompts that a dataset's bars give under its recipe, as amended by `settings`."""

    def __init__(
        self,
        at: str | None = None,
        *,
        store: Location = None,
        cache: Location = None,
        frozen: bool = False,
        **settings: Any,
    ) -> None:
        snapshot = load(at, store=store)
        self.manifest = manifest = snapshot.manifest
        flags = normalised(settings)
        recipe = Recipe.of(amended(manifest.recipe | {"pipelines": [*manifest.recipe["pipelines"], "analyses"]}, flags))
        context = Context(
            recipe, snapshot.store, cache_folder(cache, store), manifest, frozen=frozen and not settings.get("prompt")
        )
        pipeline = next(stage for stage in context.stages(defining=True) if isinstance(stage, Analyses))
        if not isinstance(pipeline.analyst, ModelAnalyst):
            raise FeaturestoreError(f"{manifest.ref} uses the rule analyst, which calls no model; give --llm MODEL.")
        self.client, self.rows = pipeline.analyst.client, 0
        bars = manifest.table("bars").parts
        universe = from_table(read_parts(snapshot.store, manifest.table("members").parts))
        found: dict[str, str] = {}
        for parts in [list(bars)] if pipeline.scope == "date" else by_bucket(bars).values():
            frame = load_frame(snapshot.store, parts, context.feature, universe)
            columns = pipeline.compute(frame, np.arange(len(frame)))
            self.rows += pc.count(columns["prompt"]).as_py()
            found |= zip(*(columns[name].dictionary.to_pylist() for name in ("prompt_id", "prompt")), strict=True)
        self.prompts = dict(sorted(found.items()))
        self.held: dict[str, str] = {}
        lineage = context.lineage("texts")
        if all(lineage.get(key) == value for key, value in pipeline.analyst.lineage.items()):
            texts: pa.Table = read_parts(snapshot.store, manifest.table("texts").parts, ["prompt_id", "text"])
            self.held = dict(zip(*(column.to_pylist() for column in texts.columns), strict=True))

    def unheld(self) -> list[str]:
        return [prompt for key, prompt in self.prompts.items() if key not in self.held]

    def plan(self, *, batch: bool = False) -> Plan:
        plan = self.client.plan(self.unheld(), batch=batch)
        return replace(
            plan, rows=self.rows, prompts=len(self.prompts), cached=len(self.prompts) - plan.new - plan.failed
        )

    def sample(self, count: int) -> list[str]:
        """Always the same ones, spread over the dataset, since prompts are ordered by their hash."""
        return list(self.prompts.values())[:count]

    def replay(self) -> Replay:
        """Answer every prompt again with no key and no network. A miss is an error."""
        cached = dict(zip(self.prompts, self.client.cached(list(self.prompts.values())), strict=True))
        held = self.prompts.keys() & self.held.keys()
        if misses := sum(text is None and key not in held for key, text in cached.items()):
            raise FeaturestoreError(
                f"{misses:,} of {len(cached):,} prompts have no stored reply; "
                "run `featurestore llm import FILE`, or build with --budget."
            )
        changed = sum(cached[key] not in (None, self.held[key]) for key in held)
        return Replay(self.manifest.ref, len(cached), len(held), len(cached) - len(held), changed)
