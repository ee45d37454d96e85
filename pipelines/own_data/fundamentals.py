"""A `[data.NAME]` table with a `format`: statements from the SEC, or fundamentals from Tushare."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Literal

from featurestore.plugin import (
    DAILY_ITEMS,
    FILED_COLUMNS,
    STATEMENT_ITEMS,
    Column,
    Context,
    EventColumn,
    FeaturestoreError,
    GivenRows,
    Loaded,
    MarketFacts,
    Options,
    StaticTable,
    duration,
    given_unit,
    load_daily_basic,
    load_sec,
    load_statements,
    sec_items,
)


class FundamentalsOptions(Options):
    """`file` is a folder of companyfacts files, and `tags` are XBRL tags to add. Both are for the format `sec`."""

    format: Literal["sec", "tushare", "tushare-daily"]
    file: str | None = None
    tags: tuple[str, ...] = ()
    units: dict[str, str] = {}  # noqa: RUF012 - pydantic copies it
    max_age: str | None = None


class Fundamentals(StaticTable):
    """Companies' figures, with a row for each filing and period, or for Tushare's daily figures one for each day."""

    name = "data"

    def __init__(self, options: FundamentalsOptions, context: Context) -> None:
        super().__init__(options, context)
        if options.format != "sec" and (options.file or options.tags or options.units):
            raise FeaturestoreError(f"The format {options.format} is downloaded as it is; give no file, tag or unit.")
        self._context, as_filed = context, options.format != "tushare-daily"
        self._items = list(STATEMENT_ITEMS if as_filed else DAILY_ITEMS)
        self.spellings: dict[str, tuple[str, ...]] = {}
        if options.format == "sec":
            # A tag that the recipe names anywhere, as in `sec.InventoryNet`, need not be listed as well.
            tags = [*options.tags, *sorted(re.findall(rf"\b{self.table}\.([A-Z]\w+)", str(context.options)))]
            self._items = sec_items(tags, {name: given_unit(unit) for name, unit in options.units.items()})
            self.spellings = {item.name: item.sources for item in self._items[len(sec_items()) :]}
            self.caveats = [
                "SEC figures are for a company's ordinary shares. They do not fit the price of a depositary receipt, "
                "of another share class, or of a former holder of the ticker."
            ]
        self.files = [Path(options.file)] if options.file else []
        max_age = duration(options.max_age) if options.max_age else None if as_filed else duration("30D")
        self.numbers = [
            EventColumn(
                self.table, item.name, item.unit, max_age, 3 if as_filed else None, False, as_filed, item.is_balance
            )
            for item in self._items
        ]
        if options.format == "sec":
            self.numbers = [replace(column, basis="filed") for column in self.numbers]
        described = FILED_COLUMNS if as_filed else {}
        self.columns = [
            *(Column(name, text, "number" if name == "split_factor" else "text") for name, text in described.items()),
            *(Column(item.name, item.definition) for item in self._items),
        ]

    def load(self, market: MarketFacts) -> GivenRows:
        previous, options = self._context.previous, self.options
        before, stored = previous.lineage(self.table), previous.rows(self.table)
        if stored is not None and before.get("format") != options.format:
            raise FeaturestoreError(f"{self.table} holds other data; give another name, or --replace to drop its rows.")
        same_source = stored is not None and before.get("file") == options.file
        keep = same_source and (previous.frozen or any(not path.exists() for path in self.files))
        if options.format == "sec":
            loaded = load_sec(
                self.files[0] if self.files else None,
                self._items,
                stored,
                before.get("digests", {}),
                symbols=market.zones.keys(),
                bars_of=market.bars_of,
                renames=market.renames,
                cache=self._context.build.cache,
                frozen=keep and {item.name for item in self._items} <= set(stored.column_names if stored else ()),
            )
        elif keep:
            loaded = Loaded(stored)
        elif options.format == "tushare":
            loaded = load_statements(stored, market.zones.keys())
        else:
            loaded = load_daily_basic(stored, market.zones.keys(), market.bars_of)
        return GivenRows(
            loaded.rows, loaded.notes, {"digests": loaded.state}, loaded.problems, downloaded=not options.file
        )
