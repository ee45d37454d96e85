"""The `texts` table: what an analyst wrote for each distinct prompt."""

import datetime
import json
from dataclasses import replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from featurestore.llm import Client
from featurestore.plugin import (
    KEYS,
    Column,
    Context,
    Cost,
    FeaturestoreError,
    Kind,
    Lookup,
    Options,
    hash_values,
    link_column,
    text_id,
)

from .fields import ReplyField


class RuleAnalyst(Lookup):
    """The rule template's output is the text itself. `source` is the table of prompts."""

    name = "texts"
    key, needs = "prompt_id", ("prompt",)

    def __init__(self, context: Context, source: str, analyst: str = "rules") -> None:
        super().__init__(Options(), context)
        self.table, self.source, self._view = source.removesuffix("prompts") + "texts", source, context.table
        self.analyst, self.lineage = analyst, {"analyst": analyst}
        self.columns = [
            link_column("text", (f"{self._view}.prompt",)),
            self._column("text", f"Commentary by {analyst}"),
        ]

    def _column(self, name: str, definition: str, kind: Kind = "text") -> Column:
        return Column(name, definition, kind, inputs=(f"{self._view}.prompt",), aliases=(f"{self._view}.{name}",))

    def estimate(self, requests: pa.Table) -> Cost:
        return Cost(0)

    def compute(self, requests: pa.Table) -> pa.Table:
        return pa.table(
            {"prompt_id": requests["prompt_id"], "text_id": requests["prompt_id"], "text": requests["prompt"]}
        )


class ModelAnalyst(RuleAnalyst):
    """An LLM's reply to each prompt, with a column for each field of the prompt's schema.

    If the prompts are about the items of a table of `events`, each field is also a column of that table.
    """

    paid = True

    def __init__(
        self, context: Context, source: str, client: Client, cutoff: datetime.date | None, events: str | None
    ) -> None:
        super().__init__(context, source, client.model.name)
        self.client, self._build, self._previous = client, context.build, context.previous
        self.request = {"analyst": self.analyst, "server": client.model.server, "request": client.model.settings}
        properties: dict[str, Any] = (client.model.schema or {}).get("properties", {})
        if taken := properties.keys() & {*KEYS, "prompt_id", "text_id", "text", "analyst"}:
            raise FeaturestoreError(f"The schema's field {taken.pop()!r} is the name of another column; rename it.")
        self.fields = [ReplyField.of(name, schema) for name, schema in properties.items()]
        # Store format 1 kept lists and untyped fields as JSON text, so such rows are made again from their replies.
        retyped = [
            one.name for one in self.fields if one.kind == "list" or (one.type and "type" not in properties[one.name])
        ]
        self.meaning = self.request | ({"typed": retyped} if retyped else {})
        self.lineage = self.request | ({"knowledge_cutoff": cutoff.isoformat()} if cutoff else {})
        columns = [self._column(one.name, one.definition, one.kind) for one in self.fields]
        if events:
            columns = [replace(one, aliases=(*one.aliases, f"{events}.{one.name}")) for one in columns]
        self.columns = [*self.columns, *columns]
        if self.fields:
            texts = [one.name for one in self.fields if one.kind == "text" and one.type]
            self.text_fields = {"text": tuple(f"{self._view}.{name}" for name in texts)}

    @cached_property
    def held(self) -> dict[str, str]:
        """The previous version's replies to the same requests, by their prompts' hashes."""
        lineage = self._previous.lineage(self.table)
        same = all(lineage.get(key) == value for key, value in self.request.items())
        rows = self._previous.rows(self.table) if same else None
        return dict(zip(rows["prompt_id"].to_pylist(), rows["text"].to_pylist(), strict=True)) if rows else {}

    def estimate(self, requests: pa.Table) -> Cost:
        batch = bool(self._build.allowance and self._build.allowance.batch)
        plan = self.client.plan(self._unheld(requests), batch=batch)
        return Cost(plan.new, plan.dollars, plan.most_dollars)

    def prepare(self, requests: pa.Table) -> str | None:
        return self.client.fetch(self._unheld(requests), self._build.allowance, self._build.progress)

    def compute(self, requests: pa.Table) -> pa.Table:
        cached = self.client.cached(requests["prompt"].to_pylist())
        replies = [
            self._retyped.get(key, text) for key, text in zip(requests["prompt_id"].to_pylist(), cached, strict=True)
        ]
        texts = [text for text in replies if text is not None]
        columns = {
            "prompt_id": requests["prompt_id"].filter(pa.array([text is not None for text in replies], pa.bool_())),
            "text_id": pa.array(map(text_id, texts), pa.string()),
            "text": pa.array(texts, pa.string()),
        }
        objects = [json.loads(text) for text in texts] if self.fields else []
        return pa.table(columns | {field.name: field.column(objects) for field in self.fields})

    @cached_property
    def _retyped(self) -> dict[str, str]:
        """The held replies, if the previous version's rows cannot be reused as they are."""
        return {} if self._previous.lineage(self.table).get("meaning") == hash_values(self.meaning) else self.held

    def _unheld(self, requests: pa.Table) -> list[str]:
        pairs = zip(requests["prompt_id"].to_pylist(), requests["prompt"].to_pylist(), strict=True)
        return [prompt for key, prompt in pairs if key not in self._retyped]
