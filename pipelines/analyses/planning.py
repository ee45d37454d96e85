"""`llm plan`, `llm try` and `llm replay`: a dataset's prompts, without changing the dataset."""

from dataclasses import dataclass, replace

import pyarrow.compute as pc

from featurestore import load
from featurestore.llm import Plan
from featurestore.plugin import FeaturestoreError, Location, Preview

from .analysts import ModelAnalyst
from .pipeline import Analyses, ItemPrompts, PromptTable


@dataclass(frozen=True)
class Replay:
    """Where each reply was found. `changed` counts cached replies that differ from those the version holds."""

    version: str
    prompts: int
    from_version: int
    from_cache: int
    changed: int


def prompts_of(
    at: str | None = None,
    *,
    llm: str | None = None,
    llm_url: str | None = None,
    llm_key_env: str | None = None,
    prompt: str | None = None,
    frozen: bool = False,
    store: Location = None,
    cache: Location = None,
) -> list["Prompts"]:
    """Write the prompts of each of a dataset's tables that asks an LLM.

    `llm`, `llm_url`, `llm_key_env` and `prompt` amend `[analyses]`. With `frozen`, templates are the version's copies.
    """
    snapshot = load(at, store=store, cache=cache)
    recipe, flags = (
        snapshot.manifest.recipe,
        {"llm": llm, "llm_url": llm_url, "llm_key_env": llm_key_env, "prompt": prompt},
    )
    named = any(table["pipeline"] == Analyses.name for table in recipe.get("tables", {}).values())
    pipelines = recipe["pipelines"] if named else [*recipe["pipelines"], Analyses.name]
    preview = Preview(snapshot.store, snapshot.manifest, flags | {"pipelines": pipelines}, frozen=frozen and not prompt)
    asking = [stage for stage in preview.stages if isinstance(stage, PromptTable) and stage.options.llm]
    if not asking:
        raise FeaturestoreError(
            f"{snapshot.manifest.ref} uses the rule analyst, which calls no model; give --llm MODEL."
        )
    return [Prompts(snapshot.manifest.ref, preview, stage) for stage in asking]


class Prompts:
    """The distinct prompts of one table, by their hash. `held` has the replies that the version holds."""

    def __init__(self, version: str, preview: Preview, stage: PromptTable) -> None:
        assert isinstance(stage.analyst, ModelAnalyst)
        self.version, self.table, self.client, self.held = (
            version,
            stage.title,
            stage.analyst.client,
            stage.analyst.held,
        )
        self.rows = self.cut = 0
        found: dict[str, str] = {}
        if isinstance(stage, ItemPrompts):
            requests, self.rows = preview.requests(stage)
            prompts = stage.compute(requests)
            found = dict(zip(prompts["prompt_id"].to_pylist(), prompts["prompt"].to_pylist(), strict=True))
        for columns in preview.values(stage) if isinstance(stage, Analyses) else ():
            self.rows += pc.count(columns["prompt"]).as_py()
            self.cut += int(pc.sum(columns["cut"], min_count=0).as_py()) if "cut" in columns else 0
            found |= zip(*(columns[name].dictionary.to_pylist() for name in ("prompt_id", "prompt")), strict=True)
        self.prompts = dict(sorted(found.items()))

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
        return Replay(self.version, len(cached), len(held), len(cached) - len(held), changed)
