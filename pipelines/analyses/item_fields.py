"""What a prompt about one item, such as a headline, reads of it."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import pyarrow as pa

from featurestore.plugin import Context, FeaturestoreError, Reference, unknown

from .masking import Mask
from .template import Template

TIME = pa.timestamp("us", "UTC")


class ItemFields:
    """The attributes of `item` that a template uses. `columns` are those that hold them, with the `text` first."""

    def __init__(self, template: Template, text: Reference, mask: Mask, context: Context) -> None:
        if template.events or template.images or not all(name.startswith("item.") for name in template.variables):
            raise FeaturestoreError(
                f"With `input`, each distinct item is asked about once, so the prompt {template.name} can read only "
                "the item, as in {{ item.text }}. For a prompt about a bar, leave `input` out and use events()."
            )
        self._mask, self._types, available = mask, {text.column.name: pa.string()}, {}
        if text.events == text.table:
            own = [one.column for one in context.events(text.table)]
            self._types = {one.name: pa.float64() if one.kind == "number" else pa.string() for one in own}
            self._types |= {"symbol": pa.string(), "known_at": TIME}
            available = {name: name for name in self._types} | {"market_wide": "symbol"}
        available["text"] = text.column.name
        fields = [name.removeprefix("item.") for name in template.variables]
        for field in set(fields) - available.keys():
            raise unknown("column", f"item.{field}", [f"item.{name}" for name in available], template.name)
        if "known_at" in fields and "dates" in mask.masked:
            raise FeaturestoreError(f"The prompt {template.name} masks dates, so it cannot read item.known_at.")
        self._column_of = {field: available[field] for field in fields}
        self.columns = tuple(dict.fromkeys([text.column.name, *self._column_of.values()]))

    def items(self, requests: pa.Table) -> Iterator[SimpleNamespace]:
        """Make the item of each request, with its texts masked."""
        rows = requests.select(self.columns).cast(pa.schema({name: self._types[name] for name in self.columns}))
        for row in rows.to_pylist():
            yield SimpleNamespace(**{field: self._shown(field, row) for field in self._column_of})

    def _shown(self, field: str, row: dict[str, Any]) -> object:
        column, symbol = self._column_of[field], row.get("symbol")
        if field == "market_wide":
            return symbol == "*"
        if self._types[column] != pa.string():
            return row[column]
        return self._mask(row[column] or "", None if symbol == "*" else symbol)
