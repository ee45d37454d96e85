"""The `texts` table: what an analyst wrote for each distinct prompt."""

import json
from typing import Any

import pyarrow as pa

from featurestore.builder.plugins.context import Context
from featurestore.builder.plugins.stages import Lookup
from featurestore.builder.recipe import Options
from featurestore.errors import FeaturestoreError
from featurestore.llm import Client
from featurestore.store.manifest import KEYS, Column

from .prompt import text_id

FIELD_TYPES = {"number": pa.float64(), "integer": pa.int64(), "boolean": pa.bool_(), "string": pa.string()}


class RuleAnalyst(Lookup):
    """The rule template's output is the text itself."""

    name = "texts"
    source, key, needs = "prompts", "prompt_id", ("prompt",)

    def __init__(self, context: Context, analyst: str = "rules") -> None:
        super().__init__(Options(), context)
        self.analyst, self.lineage = analyst, {"analyst": analyst}
        self.columns = [
            Column("text_id", "A hash of the text", "text", inputs=("prompt",)),
            Column("text", f"Commentary by {analyst}", "text", inputs=("prompt",)),
        ]

    def compute(self, requests: pa.Table) -> pa.Table:
        return pa.table(
            {"prompt_id": requests["prompt_id"], "text_id": requests["prompt_id"], "text": requests["prompt"]}
        )


class ModelAnalyst(RuleAnalyst):
    paid = True

    def __init__(self, context: Context, client: Client) -> None:
        super().__init__(context, client.model.name)
        self.client, self.context = client, context
        self.lineage = {"analyst": self.analyst, "server": client.model.server, "request": client.model.settings}
        self.meaning = self.lineage
        self.fields: dict[str, Any] = (client.model.schema or {}).get("properties", {})
        if taken := self.fields.keys() & {*KEYS, "prompt_id", "text_id", "text", "analyst"}:
            raise FeaturestoreError(f"The schema's field {taken.pop()!r} is the name of another column; rename it.")
        self.columns = [*self.columns, *(_column(name, field) for name, field in self.fields.items())]

    def prepare(self, requests: pa.Table) -> str | None:
        return self.client.fetch(requests["prompt"].to_pylist(), self.context.allowance, self.context.progress)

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


def _column(name: str, field: dict[str, Any]) -> Column:
    kind = "text" if _type(field) in (None, pa.string()) else "number"
    return Column(name, field.get("description", f"The reply's {name}"), kind, inputs=("prompt",))  # type: ignore[arg-type]
