"""The `prompts` table, and the view `analyses` that puts each prompt's text on its bars."""

from typing import Any

import pyarrow as pa
from pydantic import Field

from featurestore.builder.plugins.context import Context, widest
from featurestore.builder.plugins.features import Frame
from featurestore.builder.plugins.stages import Pipeline, Stage
from featurestore.builder.recipe import Options
from featurestore.errors import FeaturestoreError
from featurestore.llm import Client
from featurestore.numeric.arrays import Array
from featurestore.store.manifest import Column, View

from .analysts import ModelAnalyst, RuleAnalyst
from .prompt import Prompt, text_id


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
    name = "analyses"
    Options = AnalysisOptions
    libraries = ("TA-Lib", "jinja2")

    def __init__(self, options: AnalysisOptions, context: Context) -> None:
        super().__init__(options, context)
        if not options.llm and (options.prompt or options.llm_url):
            raise FeaturestoreError("A prompt or server needs a model; give --llm MODEL, or clear it with --prompt ''.")
        self.table = "prompts"
        self.prompt = prompt = Prompt(options.prompt or "state" if options.llm else "rules", context)
        if prompt.revealed and not options.reveal:
            raise FeaturestoreError(
                f"The prompt {prompt.name} reveals {', '.join(prompt.revealed)}, "
                "from which a model can recall what came "
                "next; use ratios instead, or set `reveal = true` under [analyses]."
            )
        features = list(prompt.features.values())
        self.reads(features)
        self.lineage = {"prompt": prompt.name, "template": text_id(prompt.source)}
        if options.llm:
            context.files[options.prompt or "state"] = prompt.source
        inputs, lookback = tuple(feature.name for feature in features), widest(feature.lookback for feature in features)
        self.columns = [
            Column("prompt_id", "A hash of the prompt", "text", inputs=inputs, lookback=lookback),
            Column("prompt", f"The template {prompt.name}, filled in", "text", inputs=inputs, lookback=lookback),
        ]
        self.analyst = ModelAnalyst(context, self._client(context)) if options.llm else RuleAnalyst(context)
        shown = tuple(column.name for column in self.analyst.columns)
        self.views = {"analyses": View(self.table, self.analyst.table, shown, {"analyst": self.analyst.analyst})}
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
            cache=context.cache,
            **options.model_dump(
                include={"max_tokens", "parameters", "price", "concurrency", "requests_per_minute", "tokens_per_minute"}
            ),
        )
