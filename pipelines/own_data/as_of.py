"""The table `NAME_asof`: each number of a table of events, on every bar."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from featurestore.plugin import Array, Context, EventColumn, Feature, FeatureTable, Frame, Options, Requirements, Unit

FEATURE_UNITS: dict[str | None, Unit] = {"per-share": "price", "shares": "shares"}


@dataclass(frozen=True)
class LatestValue:
    """Computes a column's latest known value. Formulas find the column here, to ask for its other periods."""

    column: EventColumn

    def __call__(self, frame: Frame) -> Array:
        return self.column.latest(frame.event_batches(self.column.table, self.column.reads), frame.symbols, frame.bars)


class AsOf(FeatureTable):
    """Each number's latest known value. A column keeps its name unless that is taken; then its table's is put first.

    `spellings` gives a column's further names within its table.
    """

    def __init__(
        self,
        columns: Sequence[EventColumn],
        context: Context,
        taken: set[str],
        max_age: str | None,
        spellings: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        super().__init__(Options(), context)
        features = []
        for column in columns:
            is_taken, unit = context.is_built_in(column.name) or column.name in taken, FEATURE_UNITS.get(column.unit)
            features.append(
                Feature(
                    f"{column.table}_{column.name}" if is_taken else column.name,
                    f"The latest known {column.name} of {column.table}"
                    + (f", up to {max_age} old" if max_age else "")
                    + (", restated for splits" if unit else ""),
                    LatestValue(column),
                    unit=unit or "none",
                    lookback=None if unit else 0,  # A restatement reads the splits since the value became known.
                    version=repr(column),
                    requires=Requirements(events=frozenset([column.table])),
                    table=self.table,
                )
            )
        self.store_features(features)
        self.columns = [
            replace(
                stored,
                aliases=tuple(f"{given.table}.{name}" for name in (given.name, *(spellings or {}).get(given.name, ()))),
            )
            for stored, given in zip(self.columns, columns, strict=True)
        ]
