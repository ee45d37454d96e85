"""Tables of formulas: a recipe's own, and the base of the shipped sets."""

from collections.abc import Mapping

import numpy as np
from pydantic import ConfigDict

from featurestore.builder.plugins.context import Context
from featurestore.builder.plugins.features import Crossing, Feature, Frame, Scope
from featurestore.builder.plugins.stages import Pipeline
from featurestore.builder.recipe import Options
from featurestore.errors import FeaturestoreError
from featurestore.hashing import hash_values
from featurestore.numeric.arrays import Array
from featurestore.store.manifest import Column

from .parser import Value, parse
from .program import evaluate


def parse_all(formulas: Mapping[str, str], context: Context, *, define: bool = False) -> dict[str, Value]:
    """Each may name the earlier ones. With `define`, they become features that other pipelines can use."""
    values: dict[str, Value] = {}
    for name, text in formulas.items():
        values[name] = value = parse(name, text, context, values)
        context.needed_symbols |= value.symbols
        context.needs_sectors |= value.sectors
        if define:
            context.define(_feature(name, text, value, hash_values([formulas[earlier] for earlier in values])))
    return values


def _feature(name: str, text: str, value: Value, version: str) -> Feature:
    def compute(frame: Frame) -> Array:
        return evaluate([value.term], frame, np.arange(len(frame)))[0]

    inputs = tuple(sorted(value.inputs))
    scope: Scope = "date" if value.across else "symbol"
    return Feature(
        name, text, compute, inputs, value.unit, value.lookback, scope, version=version, crossing=value.crossing
    )


class FormulaTable(Pipeline):
    """A pipeline whose columns are the formulas given to `store_formulas`."""

    libraries = ("numba", "TA-Lib")

    def store_formulas(self, formulas: Mapping[str, str], context: Context, *, define: bool = False) -> None:
        values = parse_all(formulas, context, define=define)
        self._terms = [value.term for value in values.values()]
        self.scope = "date" if any(value.across for value in values.values()) else "symbol"
        self.crossing = Crossing.of(value.crossing for value in values.values())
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
    model_config = ConfigDict(extra="allow")


class Formulas(FormulaTable):
    name = "formulas"
    Options = FormulaOptions

    @classmethod
    def implied(cls, context: Context) -> bool:
        return cls.name in context.recipe.options

    def __init__(self, options: FormulaOptions, context: Context) -> None:
        super().__init__(options, context)
        if not options.model_extra:
            raise FeaturestoreError("The pipeline `formulas` needs some; give --formula 'mom=close / ref(close, 21)'.")
        self.lineage = {}
        self.store_formulas(options.model_extra, context, define=True)
