"""What a plug-in implements: a `Pipeline` gives a row for each bar, and a `Lookup` a row for each distinct key."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa

from featurestore.builder.plugins.features import Crossing, Feature, Frame, Scope, crossing_of, scope_of
from featurestore.builder.recipe import Options
from featurestore.errors import FeaturestoreError
from featurestore.numeric.arrays import Array
from featurestore.store.manifest import FACTORS, Column, View
from featurestore.store.parts import nullable

if TYPE_CHECKING:
    from featurestore.builder.plugins.context import Context


class Stage:
    """One table of a build. `name` is what a recipe calls it, and its `Options` are that table of the recipe.

    `lineage` holds whatever, beside the code and the options, decides the values.
    """

    name: ClassVar[str]
    Options: ClassVar[type[Options]] = Options
    libraries: Sequence[str] = ()
    columns: Sequence[Column] = ()
    caveats: Sequence[str] = ()

    def __init__(self, options: Any, context: "Context") -> None:
        self.options = options
        self.table = self.name
        self.lineage: dict[str, Any] = options.model_dump(mode="json", exclude_defaults=True)
        self.views: dict[str, View] = {}

    @classmethod
    def implied(cls, context: "Context") -> bool:
        """Whether the recipe asks for this stage without listing it."""
        return False

    @classmethod
    def tables(cls, options: Any, context: "Context") -> Sequence["Stage"]:
        """The stages that this name stands for, in order."""
        return [cls(options, context)]


class Listing(Stage):
    """A table that is given rather than computed: `rows`, keyed by `keys`."""

    keys: tuple[str, ...]
    rows: pa.Table

    def check(self, symbols: set[str]) -> None:
        """Raise if the rows cannot belong to a dataset of these symbols."""


class Pipeline(Stage):
    """With the `symbol` scope a frame holds some of the symbols; with `date` it holds all, and their membership."""

    scope: Scope = "symbol"
    crossing: Crossing | None = None

    def reads(self, features: Sequence[Feature]) -> None:
        """Take the scope from the features that it is made of."""
        self.scope, self.crossing = scope_of(features), crossing_of(features)

    def compute(self, frame: Frame, rows: Array) -> Mapping[str, Array | pa.Array]:
        """Each column's values at `rows` of the frame. Numbers are in adjusted units, with NaN for null."""
        raise NotImplementedError


class Lookup(Stage):
    """A value for each distinct `key` of the table `source`, computed once from its `needs` columns.

    Rows are reused from the previous version while `meaning` stays the same. `gc` keeps `paid` rows for ever.
    """

    source: str
    key: str
    needs: tuple[str, ...]
    meaning: object = None
    paid = False

    def prepare(self, requests: pa.Table) -> str | None:
        """See all that is missing before any `compute`. Returns why some of it cannot be had, if so."""
        return None

    def compute(self, requests: pa.Table) -> pa.Table:
        """The `key` and the columns, for each request that can be answered."""
        raise NotImplementedError


def stored_values(pipeline: Pipeline, frame: Frame, rows: Array) -> dict[str, pa.Array]:
    """A pipeline's columns as they are stored: numbers as float32, in each bar's own traded units."""
    with np.errstate(all="ignore"):
        computed = pipeline.compute(frame, rows)
        factors = {unit: frame.bars[factor][rows] for unit, factor in FACTORS.items()}
        stored = {}
        for column in pipeline.columns:
            values = computed.get(column.name)
            if values is None or len(values) != len(rows):
                raise FeaturestoreError(f"The pipeline {pipeline.name} must give {column.name} for each of its `rows`.")
            if column.kind == "number":
                numbers = np.asarray(values) / factors[column.unit] if column.unit in factors else values
                numbers = np.asarray(numbers, np.float32)
                values = nullable(np.where(np.isinf(numbers), np.nan, numbers) if np.isinf(numbers).any() else numbers)
            stored[column.name] = values if isinstance(values, pa.Array) else pa.array(values)
    return stored


class FeatureTable(Pipeline):
    """A pipeline whose columns are features, given to `store_features`."""

    def store_features(self, features: Sequence[Feature]) -> None:
        self.features = features
        self.columns = [feature.column() for feature in features]
        self.reads(features)

    def compute(self, frame: Frame, rows: Array) -> Mapping[str, Array | pa.Array]:
        return {feature.name: frame.at(feature.name, rows) for feature in self.features}
