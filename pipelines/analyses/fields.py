"""The typed columns of a structured reply: one for each field of the prompt's JSON schema."""

import json
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from featurestore.plugin import Context, FeaturestoreError, Kind, Reference

SCALARS = {"number": pa.float64(), "integer": pa.int64(), "boolean": pa.bool_(), "string": pa.string()}
ENUM_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number"}


@dataclass(frozen=True)
class ReplyField:
    """A field's column. With no `type`, it is an object or a choice of types, and is stored as JSON text."""

    name: str
    definition: str
    kind: Kind
    type: pa.DataType | None

    @classmethod
    def of(cls, name: str, schema: dict[str, Any]) -> "ReplyField":
        """Read a field's own schema. A field that may also be null has its other type."""
        definition = schema.get("description", f"The reply's {name}")
        declared, schema = _one_type(schema)
        if declared == "array" and (item := SCALARS.get(_one_type(schema.get("items", {}))[0])):
            return cls(name, definition, "list", pa.list_(item))
        if declared == "string":
            return cls(name, definition, "category" if "enum" in schema else "text", pa.string())
        return cls(name, definition, "number" if declared in SCALARS else "text", SCALARS.get(declared))

    def column(self, replies: list[dict[str, Any]]) -> pa.Array:
        """Take the field out of some replies, which have been checked against the schema."""
        values = [reply.get(self.name) for reply in replies]
        if self.type is None:
            return pa.array(map(json.dumps, values), pa.string())
        if self.type == pa.int64():  # JSON's integers have no limit, and one wild reply must not stop every build.
            values = [int(value) if value is not None and abs(value) < 2**63 else None for value in values]
        return pa.array(values, self.type)


def _one_type(schema: Any) -> tuple[str, dict[str, Any]]:
    """Give a schema's only type other than null, or an empty string, and the part of it that describes that type."""
    if not isinstance(schema, dict):
        return "", {}
    choices = [one for one in schema.get("anyOf", ()) if one != {"type": "null"}]
    if len(choices) == 1:
        return _one_type(choices[0])
    declared = schema.get("type") or [
        ENUM_TYPES.get(type(one), "") for one in schema.get("enum", ()) if one is not None
    ]
    types = set(declared if isinstance(declared, list) else [declared]) - {"null"}
    types = {"number"} if types == {"number", "integer"} else types
    return (types.pop() if len(types) == 1 else ""), schema


def prose_of(reference: Reference, context: Context) -> Reference:
    """Give the column that an encoder should read for a text. For a structured reply, that is its one text field.

    A table that an earlier release filled with vectors of the JSON itself goes on so, for the models that use it.
    """
    if reference.text_fields is None:
        return reference
    before = context.previous.manifest.tables.get(context.table) if context.previous.manifest else None
    was_structured = "response_format" in context.previous.lineage(reference.table).get("request", {})
    if before and was_structured and (before.source, before.keys) == (reference.table, (reference.link,)):
        return reference
    if len(reference.text_fields) != 1:
        choices = " or ".join(f'"{field}"' for field in reference.text_fields)
        cure = f"set input = {choices}" if choices else "add a string field to its schema, or leave that table out"
        raise FeaturestoreError(f"{reference.key} is JSON, which {context.table} does not encode; {cure}.")
    return context.column(reference.text_fields[0], "text", events=True)
