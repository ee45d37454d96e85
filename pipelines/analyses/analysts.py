"""The `texts` table: what an analyst wrote for each distinct prompt."""

import json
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
    link_column,
    text_id,
)

FIELD_TYPES = {"number": pa.float64(), "integer": pa.int64(), "boolean": pa.bool_(), "string": pa.string()}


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
    """An LLM's reply to each prompt, with a column for each field of the prompt's schema."""

    paid = True

    def __init__(self, context: Context, source: str, client: Client) -> None:
        super().__init__(context, source, client.model.name)
        self.client, self._build = client, context.build
        self.lineage = {"analyst": self.analyst, "server": client.model.server, "request": client.model.settings}
        self.meaning = self.lineage
        self.fields: dict[str, Any] = (client.model.schema or {}).get("properties", {})
        if taken := self.fields.keys() & {*KEYS, "prompt_id", "text_id", "text", "analyst"}:
            raise FeaturestoreError(f"The schema's field {taken.pop()!r} is the name of another column; rename it.")
        self.columns = [
            *self.columns,
            *(
                self._column(name, field.get("description", f"The reply's {name}"), _kind(field))
                for name, field in self.fields.items()
            ),
        ]

    def estimate(self, requests: pa.Table) -> Cost:
        batch = bool(self._build.allowance and self._build.allowance.batch)
        plan = self.client.plan(requests["prompt"].to_pylist(), batch=batch)
        return Cost(plan.new, plan.dollars, plan.most_dollars)

    def prepare(self, requests: pa.Table) -> str | None:
        return self.client.fetch(requests["prompt"].to_pylist(), self._build.allowance, self._build.progress)

    def compute(self, requests: pa.Table) -> pa.Table:
        replies = self.client.cached(requests["prompt"].to_pylist())
        texts = [text for text in replies if text is not None]
        columns = {
            "prompt_id": requests["prompt_id"].filter(pa.array([text is not None for text in replies], pa.bool_())),
            "text_id": pa.array(map(text_id, texts), pa.string()),
            "text": pa.array(texts, pa.string()),
        }
        objects = [json.loads(text) for text in texts] if self.fields else []
        for name, field in self.fields.items():
            values, kind = [found.get(name) for found in objects], _type(field)
            columns[name] = pa.array(values, kind) if kind else pa.array(map(json.dumps, values), pa.string())
        return pa.table(columns)


def _type(field: dict[str, Any]) -> pa.DataType | None:
    """None for a list, an object or a choice of types, which is stored as JSON text."""
    declared = field.get("type")
    kinds = [kind for kind in (declared if isinstance(declared, list) else [declared]) if kind != "null"]
    return FIELD_TYPES.get(str(kinds[0])) if len(kinds) == 1 else None


def _kind(field: dict[str, Any]) -> Kind:
    if _type(field) == pa.string():
        return "category" if "enum" in field else "text"
    return "text" if _type(field) is None else "number"
