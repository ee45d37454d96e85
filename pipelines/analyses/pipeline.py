"""The `prompts` table, and the view `analyses` that puts each prompt's text on its bars."""

from pathlib import Path
from typing import Any

import pyarrow as pa
from pydantic import Field

from featurestore.llm import Client
from featurestore.plugin import (
    Array,
    Column,
    Context,
    Feature,
    FeaturestoreError,
    Frame,
    Options,
    Pipeline,
    Stage,
    View,
    link_column,
    text_id,
    widest,
)

from .analysts import ModelAnalyst, RuleAnalyst
from .prompt import Prompt


class AnalysisOptions(Options):
    llm: str | None = None
    llm_url: str | None = None
    llm_key_env: str | None = None
    prompt: str | None = None
    reveal: bool = False
    max_tokens: int = Field(1024, gt=0)
    parameters: dict[str, Any] = Field(default_factory=dict)
    price: tuple[float, float] | None = None
    concurrency: int = Field(8, gt=0, le=512)
    requests_per_minute: float | None = Field(None, gt=0)
    tokens_per_minute: float | None = Field(None, gt=0)


class Analyses(Pipeline):
    """Under another name, the tables are `NAME_prompts` and `NAME_texts`, and the view is `NAME`."""

    name = "analyses"
    Options = AnalysisOptions
    libraries = ("TA-Lib", "jinja2")

    def __init__(self, options: AnalysisOptions, context: Context) -> None:
        super().__init__(options := _with_shared_model(options, context), context)
        if not options.llm and (options.prompt or options.llm_url):
            raise FeaturestoreError("A prompt or server needs a model; give --llm MODEL, or clear it with --prompt ''.")
        view, self.table = context.table, "prompts" if context.table == self.name else f"{context.table}_prompts"
        self.prompt = prompt = Prompt(options.prompt or "state" if options.llm else "rules", context)
        if prompt.revealed and not options.reveal:
            section = view if view == self.name else f"tables.{view}"
            raise FeaturestoreError(
                f"The prompt {prompt.name} reveals {', '.join(prompt.revealed)}, "
                "from which a model can recall what came "
                f"next; use ratios instead, or set `reveal = true` under [{section}]."
            )
        self.lineage = {"prompt": prompt.name, "template": text_id(prompt.source)}
        if options.llm:
            self.kept_texts[options.prompt or "state"] = prompt.source
        self.files = [Path(str(options.prompt))] if Path(options.prompt or "").is_absolute() else []
        inputs = tuple(one.key for one in prompt.inputs.values())
        lookback = widest(one.lookback for one in prompt.inputs.values() if isinstance(one, Feature))
        filled = f"The template {prompt.name}, filled in"
        self.columns = [
            link_column("prompt", inputs, lookback),
            Column("prompt", filled, "text", inputs=inputs, lookback=lookback, aliases=(f"{view}.prompt",)),
        ]
        self.analyst = (
            ModelAnalyst(context, self.table, self._client(context))
            if options.llm
            else RuleAnalyst(context, self.table)
        )
        shown = tuple(column.name for column in self.analyst.columns)
        self.views = {view: View(self.table, self.analyst.table, shown, {"analyst": self.analyst.analyst})}
        if prompt.revealed:
            self.caveats = [
                f"The prompt reveals {', '.join(prompt.revealed)}, so {options.llm} may recall what came next."
            ]
        elif prompt.name in ("rules", "state"):
            self.caveats = ["Each text is written from six bucketed indicators, and holds no more than they do."]

    @classmethod
    def tables(cls, options: AnalysisOptions, context: Context) -> list[Stage]:
        prompts = cls(options, context)
        return [prompts, prompts.analyst]

    def compute(self, frame: Frame, rows: Array) -> dict[str, pa.Array]:
        return self.prompt.render(frame, rows)

    def _client(self, context: Context) -> Client:
        options = self.options
        return Client(
            options.llm,
            url=options.llm_url,
            key_env=options.llm_key_env,
            system=self.prompt.system,
            schema=self.prompt.schema,
            cache=context.build.cache,
            **options.model_dump(
                include={"max_tokens", "parameters", "price", "concurrency", "requests_per_minute", "tokens_per_minute"}
            ),
        )


def _with_shared_model(options: AnalysisOptions, context: Context) -> AnalysisOptions:
    """A named table that has a prompt and no server takes the model under `[analyses]`, unless it names another."""
    shared = context.options.get(Analyses.name, {})
    if (
        options.llm_url
        or not (options.llm or options.prompt)
        or options.llm not in (None, shared.get("llm", options.llm))
    ):
        return options
    inherited = {key: value for key, value in shared.items() if key not in ("prompt", "reveal")}
    return AnalysisOptions.parse(inherited | options.model_dump(exclude_unset=True), context.table)
