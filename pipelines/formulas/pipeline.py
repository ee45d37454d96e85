"""Tables of formulas: a recipe's own, and the base of the shipped sets."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial, reduce
from operator import or_

import numpy as np
from pydantic import ConfigDict

from featurestore.plugin import (
    Array,
    Column,
    Context,
    CrossSectionNeeds,
    Feature,
    FeaturestoreError,
    Frame,
    Options,
    Pipeline,
    Requirements,
    hash_values,
    widest,
)

from .calendar_fields import CALENDAR_FIELDS, calendar_field
from .parser import parse
from .program import evaluate
from .values import Value


def requirements_of(values: Iterable[Value]) -> Requirements:
    """Give the other symbols that some formulas name, and whether any reads the sectors or the calendar."""
    each = (Requirements(value.symbols, value.sectors, calendar=value.calendar) for value in values)
    return reduce(or_, each, Requirements())


class _OnDemand(Mapping[str, Value]):
    """A table's formulas, each parsed when it is first named, so that they may name each other in any order."""

    def __init__(self, formulas: Mapping[str, str], context: Context, dialect: str | None) -> None:
        self._formulas, self._context, self._dialect = formulas, context, dialect
        self._parsed: dict[str, Value] = {}
        self._texts: dict[str, dict[str, str]] = {}
        self._open: list[str] = []

    def __getitem__(self, name: str) -> Value:
        text = self._formulas[name]
        if name in CALENDAR_FIELDS and self._open[-1:] == [name]:  # As in month = "month"
            return calendar_field(name)
        if name in self._open:
            cycle = " -> ".join([*self._open[self._open.index(name) :], name])
            raise FeaturestoreError(f"The formula {name} depends on itself ({cycle}); break that cycle.")
        if name not in self._parsed:
            self._texts[name] = {name: text}
            self._open.append(name)
            try:
                self._parsed[name] = parse(name, text, self._context, self, self._dialect)
            finally:
                self._open.pop()
        if self._open:
            self._texts[self._open[-1]] |= self._texts[name]
        return self._parsed[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._formulas)

    def __len__(self) -> int:
        return len(self._formulas)

    def feature(self, name: str) -> Feature:
        """Give a formula as a feature. Its version covers the other formulas that are written into it."""
        value = self[name]

        def compute(frame: Frame) -> Array:
            return evaluate([value.term], frame, np.arange(len(frame)))[0]

        inputs = tuple(sorted(value.inputs))
        reach = widest(self._context.feature(source).lookback for source in inputs)
        return Feature(
            name,
            self._formulas[name],
            compute,
            inputs,
            value.unit,
            lookback=None if value.lookback is None or reach is None else max(value.lookback - reach, 0),
            scope="date" if value.across else "symbol",
            version=hash_values(self._texts[name], self._dialect),
            cross_sections=value.cross_sections,
            requires=requirements_of([value]),
            tail=value.tail,
        )


class FormulaTable(Pipeline):
    """A pipeline whose columns are the formulas given to `store_formulas`."""

    libraries = ("numba", "TA-Lib")

    def store_formulas(self, formulas: Mapping[str, str], context: Context, dialect: str | None = None) -> None:
        """Make a column of each formula."""
        values = dict(_OnDemand(formulas, context, dialect))
        self.lineage["formulas"] = hash_values(list(formulas.items()), dialect)
        self.requires = requirements_of(values.values())
        self.tail = widest(value.tail for value in values.values())
        self._terms = [value.term for value in values.values()]
        self.scope = "date" if any(value.across for value in values.values()) else "symbol"
        self.cross_sections = CrossSectionNeeds.of(value.cross_sections for value in values.values())
        self.columns = [
            Column(name, formulas[name], "number", value.unit, tuple(sorted(value.inputs)), value.lookback)
            for name, value in values.items()
        ]

    def compute(self, frame: Frame, rows: Array) -> dict[str, Array]:
        restated = any(column.unit != "none" for column in self.columns)  # Otherwise values can be rounded at once.
        values = evaluate(
            self._terms, frame, rows, np.empty((len(self._terms), len(rows)), float if restated else np.float32)
        )
        return dict(zip((column.name for column in self.columns), values, strict=True))


class FormulaOptions(Options):
    """Every key but `dialect` is the name of a formula."""

    model_config = ConfigDict(extra="allow")
    dialect: str | None = None


class Formulas(FormulaTable):
    """A recipe's own formulas."""

    name = "formulas"
    Options = FormulaOptions

    @classmethod
    def implied(cls, context: Context) -> bool:
        return cls.name in context.options

    @classmethod
    def definitions(cls, options: FormulaOptions, context: Context) -> dict[str, Callable[[], Feature]]:
        formulas = _OnDemand(options.model_extra or {}, context, options.dialect)
        return {name: partial(formulas.feature, name) for name in formulas}

    def __init__(self, options: FormulaOptions, context: Context) -> None:
        super().__init__(options, context)
        if not options.model_extra:
            raise FeaturestoreError("The pipeline `formulas` needs some; give --formula 'mom=close / ref(close, 21)'.")
        self.lineage = {}
        self.store_formulas(options.model_extra, context, options.dialect)
