"""The tables of prompts: one for each bar, or with `input`, one for each distinct text of a column."""

from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from featurestore.llm import Client, with_images
from featurestore.plugin import (
    Array,
    Column,
    ColumnLookup,
    Context,
    Cost,
    Feature,
    FeaturestoreError,
    Frame,
    Pipeline,
    Requirements,
    Stage,
    View,
    link_column,
    text_id,
    widest,
)

from .analysts import ModelAnalyst, RuleAnalyst
from .item_fields import ItemFields
from .options import CLIENT_OPTIONS, AnalysisOptions
from .prompt import Prompt
from .template import Template


class PromptTable(Stage):
    """What both tables of prompts have: a template, a mask, and the `analyst` whose table holds the replies.

    Under the name `analyses` the two tables are `prompts` and `texts`, and otherwise `NAME_prompts` and `NAME_texts`.
    """

    analyst: RuleAnalyst

    def __init__(self, options: AnalysisOptions, context: Context) -> None:
        super().__init__(options := options.with_shared_model(context), context)
        if not options.llm and (options.prompt or options.llm_url or options.input):
            raise FeaturestoreError("A prompt or server needs a model; give --llm MODEL, or clear it with --prompt ''.")
        self.title = context.table
        self.table = "prompts" if self.title == Analyses.name else f"{self.title}_prompts"
        self.template = Template(options.prompt or "state" if options.llm else "rules", context)
        self.mask, self.kept_texts = options.masking(context)
        self.lineage = {"prompt": self.template.name, "template": text_id(self.template.source)}
        if self.mask.masked:
            self.lineage |= {"mask": list(self.mask.masked), "names": text_id("".join(self.kept_texts.values()))}
        if options.llm:
            self.kept_texts[options.prompt or "state"] = self.template.source
        self.files = [Path(path) for path in self.kept_texts if Path(path).is_absolute()]

    def _declare(
        self, context: Context, inputs: tuple[str, ...], lookback: int | None, events: str | None = None
    ) -> None:
        filled, options = f"The template {self.template.name}, filled in", self.options
        self.columns = [
            link_column("prompt", inputs, lookback),
            Column("prompt", filled, "text", inputs=inputs, lookback=lookback, aliases=(f"{self.title}.prompt",)),
        ]
        if not options.llm:
            self.analyst = RuleAnalyst(context, self.table)
            return
        client = Client(
            options.llm,
            url=options.llm_url,
            key_env=options.llm_key_env,
            system=self.template.system,
            schema=self.template.schema,
            cache=context.build.cache,
            **options.model_dump(include=CLIENT_OPTIONS),
        )
        self.analyst = ModelAnalyst(context, self.table, client, options.knowledge_cutoff, events)

    def _allow_recall(self, revealed: list[str], has_texts: bool) -> None:
        """Refuse a prompt that identifies its bar unless the recipe allows it, and say what the model may recall."""
        options, what = self.options, ", ".join(revealed)
        if revealed and not options.reveal:
            section = self.title if self.title == Analyses.name else f"tables.{self.title}"
            cure = (
                f"set `reveal = true` under [{section}], and consider `mask` and `knowledge_cutoff`"
                if has_texts
                else f"use ratios instead, or set `reveal = true` under [{section}]"
            )
            raise FeaturestoreError(
                f"The prompt {self.template.name} reveals {what}, from which a model can recall what came next; {cure}."
            )
        if revealed:
            masked = f", with {' and '.join(self.mask.masked)} masked" if has_texts and self.mask.masked else ""
            until = f", up to its knowledge cutoff of {options.knowledge_cutoff}" if options.knowledge_cutoff else ""
            self.caveats = [f"The prompt reveals {what}{masked}, so {options.llm} may recall what came next{until}."]
        elif self.template.name in ("rules", "state"):
            self.caveats = ["Each text is written from six bucketed indicators, and holds no more than they do."]


class Analyses(PromptTable, Pipeline):
    """A prompt for each bar, and a view that puts the replies on the bars."""

    name = "analyses"
    Options = AnalysisOptions
    libraries = ("TA-Lib", "jinja2")
    tail = 0

    def __init__(self, options: AnalysisOptions, context: Context) -> None:
        super().__init__(options, context)
        self.prompt = prompt = Prompt(self.template, self.mask, context)
        self._allow_recall(prompt.revealed, has_texts=bool(prompt.events))
        of_events = [one for items in prompt.events for one in items.columns.values()]
        inputs = tuple(dict.fromkeys(one.key for one in (*prompt.inputs.values(), *prompt.images)))
        inputs += tuple(dict.fromkeys(one.key for one in of_events if one.column.kind != "number"))
        lookbacks = [one.lookback for one in prompt.inputs.values() if isinstance(one, Feature)]
        self._declare(context, inputs, widest([*lookbacks, *(call.bars for call in self.template.events)]))
        self.requires = Requirements(
            events=frozenset(call.table for call in self.template.events),
            columns=frozenset((one.table, one.column.name) for one in of_events),
        )
        if prompt.events:
            cut = Column("cut", "How many events a `limit` left out of the prompt", lookback=self.columns[0].lookback)
            self.columns = [*self.columns, cut]
        shown = tuple(column.name for column in self.analyst.columns)
        self.views = {self.title: View(self.table, self.analyst.table, shown, {"analyst": self.analyst.analyst})}

    @classmethod
    def tables(cls, options: AnalysisOptions, context: Context) -> Iterator[Stage]:
        yield (prompts := (ItemPrompts if options.input else cls)(options, context))
        yield prompts.analyst

    def compute(self, frame: Frame, rows: Array) -> dict[str, pa.Array]:
        return self.prompt.render(frame, rows)

    def summary(self, read: Callable[[list[str]], pa.Table]) -> list[str]:
        if not self.prompt.events or not (total := pc.sum((cut := read(["cut"])["cut"]).cast(pa.float64())).as_py()):
            return []
        affected, prompts = pc.sum(pc.greater(cut, 0)).as_py(), pc.count(cut).as_py()
        return [f"{self.title}: events cut by a limit: {total:,.0f}, in {affected:,} of {prompts:,} prompts."]


class ItemPrompts(PromptTable, ColumnLookup):
    """A prompt for each distinct item of a column, such as each headline.

    The template reads the column as `item.text`. If it belongs to a table of events, the template may also read the
    event's other columns. Items are the same if all that it reads of them is the same.
    """

    name = "item_prompts"
    libraries = ("jinja2",)

    def __init__(self, options: AnalysisOptions, context: Context) -> None:
        super().__init__(options, context)
        self.read_column(found := context.column(str(options.input), "text", "category", events=True), context)
        if self.key == "prompt_id":
            raise FeaturestoreError(f"{found.key} is itself a prompt; name a reply or another text as `input`.")
        self._fields = ItemFields(self.template, found, self.mask, context)
        if self._fields.columns != (self.input_name,):
            self.key_columns = self.needs = self._fields.columns
            self.key = f"item_{text_id(' '.join(self.key_columns))[:6]}_id"
        self._allow_recall([f"the events of {found.events}"] if found.events else [], has_texts=True)
        self._declare(context, (found.key,), None, found.events)

    def estimate(self, requests: pa.Table) -> Cost:
        return Cost(0)

    def compute(self, requests: pa.Table) -> pa.Table:
        prompts = [with_images(self.template.fill({"item": item})) for item in self._fields.items(requests)]
        hashes = pa.array(map(text_id, prompts), pa.string())
        return pa.table({self.key: requests[self.key], "prompt_id": hashes, "prompt": pa.array(prompts, pa.string())})
