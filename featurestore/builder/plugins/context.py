"""Loading plug-ins, built-in ones included, and making a recipe's stages from them."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

import pyarrow as pa

from featurestore.builder.plugins.features import BAR_FEATURES, Family, Feature, crossing_of, scope_of
from featurestore.builder.plugins.stages import FeatureTable, Lookup, Pipeline, Stage
from featurestore.builder.recipe import Recipe
from featurestore.errors import FeaturestoreError, unknown
from featurestore.hashing import hash_values
from featurestore.llm.budget import Allowance
from featurestore.loading import load_module
from featurestore.locations import Location, cache_folder
from featurestore.market import calendars
from featurestore.market.sources.service import Source
from featurestore.market.sources.tushare import Tushare
from featurestore.market.sources.yahoo import Yahoo
from featurestore.market.universes import INDICES
from featurestore.progress import SILENT, Progress
from featurestore.store.integrity import damage
from featurestore.store.manifest import KEYS, Manifest
from featurestore.store.parts import read_parts
from featurestore.store.versions import Store
from featurestore.tomls import read_text

BUILT_IN = "featurestore.pipelines"
ENTRY_POINTS = "featurestore.plugins"
RESERVED = (
    "bars",
    "adjusted_bars",
    "members",
    "candidates",
    "sessions",
    "other_sessions",
    "coverage",
    "faults",
    "corrections",
)
IDENTIFIER = re.compile(r"[^\W\d]\w{0,99}")
MAX_NESTING = 100


@dataclass
class Context:
    """What a stage may ask of the build. With `frozen`, files are read as `previous` recorded them.

    With `sent_code`, `previous` comes from the user's own running build, so its plug-ins' text may be run.
    """

    recipe: Recipe
    store: Store
    cache: Path
    previous: Manifest | None = None
    frozen: bool = False
    allowance: Allowance | None = None
    progress: Progress = SILENT
    replacing: str | None = None
    sent_code: bool = False

    @classmethod
    def of_version(
        cls, store: Store, manifest: Manifest, cache: Location = None, *, sent_code: bool = False
    ) -> "Context":
        """The context that made a version, to compute its features again."""
        return cls(Recipe.of(manifest.recipe), store, cache_folder(cache), manifest, frozen=True, sent_code=sent_code)

    def __post_init__(self) -> None:
        self.needed_symbols: set[str] = set()
        self.needs_sectors = False
        self.files: dict[str, str] = {}
        self.watched: list[Path] = []
        self.plugin_code: dict[str, str] = {}
        self.plugin_features: list[str] = []
        self.sources: dict[str, type[Source]] = {"yahoo": Yahoo, "tushare": Tushare}
        self._stages: dict[str, type[Stage]] = {}
        self._families: list[Family] = []
        self._features = {feature.name: feature for feature in BAR_FEATURES}
        self._resolved: dict[str, Feature] = {}
        self._from_plugins: set[str] = set()
        self._register(import_module(BUILT_IN), plugin=False)
        for plugin in self.recipe.plugins:
            self._register(self._load(plugin), plugin=True)

    def read(self, path: Path) -> str:
        """A text file, which the version then holds. One that has gone is taken from the previous version."""
        kept = self.previous.files.get(str(path)) if self.previous else None
        if kept is None or (path.exists() and not self.frozen):
            kept = self._text(path)
        self.watched.append(path)
        self.files[str(path)] = kept
        return kept

    def lineage(self, table: str) -> dict[str, Any]:
        """How the previous version made a table."""
        return self.previous.tables[table].lineage if self.previous and table in self.previous.tables else {}

    def stored(self, table: str) -> pa.Table | None:
        """A table of the previous version, unless it is damaged or this run is `replacing` it."""
        parts = self.previous.table(table).parts if self.previous and table != self.replacing else ()
        return read_parts(self.store, parts) if parts and not any(damage(self.store, part) for part in parts) else None

    def zone(self, given: str | None) -> str:
        """A time zone: the given one, or else the exchange's, which is known once the dataset has bars."""
        if given or self.previous:
            return given or (self.previous and self.previous.market["zone"]) or "UTC"
        index = INDICES.get(self.recipe.universe)
        if not (calendar := self.recipe.calendar or (index and index.calendar)):
            raise FeaturestoreError("The zone of your data's times is not known before the first build; set its `tz`.")
        today = calendars.now().astype("M8[D]")
        return calendars.sessions(calendar, today, today).zone

    def has_feature(self, name: str) -> bool:
        return name in self._features or any(family.find(name) for family in self._families)

    def define(self, feature: Feature) -> None:
        if self.has_feature(feature.name):
            raise FeaturestoreError(f"{feature.name} is the name of a built-in or earlier feature; rename yours.")
        self._features[feature.name] = feature

    def feature(self, name: str, via: tuple[str, ...] = ()) -> Feature:
        """A feature, with its look-back and scope widened by those of its inputs."""
        if name not in self._resolved:
            if name in via or len(via) > MAX_NESTING:
                raise FeaturestoreError(
                    f"The feature {name} depends on itself, or on over {MAX_NESTING} others in turn."
                )
            found = self._features.get(name) or next(filter(None, (f.find(name) for f in self._families)), None)
            if found is None:
                examples = [example for family in self._families for example in family.examples()]
                raise unknown("feature", name, [*self._features, *examples], via[-1] if via else "")
            inputs = [self.feature(source, (*via, name)) for source in found.inputs]
            reach = widest([0, *(source.lookback for source in inputs)])
            self._resolved[name] = replace(
                found,
                lookback=None if reach is None or found.lookback is None else reach + found.lookback,
                scope=scope_of([found, *inputs]),
                crossing=crossing_of([found, *inputs]),
            )
        return self._resolved[name]

    def depends_on(self, stage: Stage) -> dict[str, str]:
        """The definitions of all features behind a stage, and the plug-ins' code if any comes from them."""
        found: dict[str, str] = {}
        pending = [name for column in stage.columns for name in column.inputs] if isinstance(stage, Pipeline) else []
        pending += [feature.name for feature in stage.features] if isinstance(stage, FeatureTable) else []
        while pending:
            if (name := pending.pop()) not in found:
                found[name] = self.feature(name).definition + self.feature(name).version
                pending += self.feature(name).inputs
        uses_plugins = stage.name in self._from_plugins or found.keys() & self._from_plugins
        return found | ({"plug-ins": hash_values(list(self.plugin_code.values()))} if uses_plugins else {})

    def stages(self, *, defining: bool = False) -> list[Stage]:
        """The recipe's tables, in the order in which they can be built.

        `defining` leaves out those that load a model.
        """
        for name in self.recipe.pipelines:
            if name not in self._stages:
                raise unknown("pipeline", name, self._stages)
        for name, settings in self.recipe.options.items():
            if name not in self._stages:
                raise unknown("recipe table", name, self._stages)
            self._stages[name].Options.parse(settings, name)
        stages: list[Stage] = []
        for name, kind in self._stages.items():
            if (name in self.recipe.pipelines or kind.implied(self)) and not (defining and issubclass(kind, Lookup)):
                stages += kind.tables(kind.Options.parse(self.recipe.options.get(name, {}), name), self)
        _validate(stages)
        return stages

    def _text(self, path: Path) -> str:
        self.watched.append(path)
        return read_text(path)

    def _load(self, plugin: str) -> ModuleType:
        """Code comes from the user's own files and packages, never from a store."""
        if not Path(plugin).is_absolute():
            installed = {point.name: point for point in entry_points(group=ENTRY_POINTS)}
            if plugin not in installed:
                raise unknown("plug-in", plugin, installed)
            module = installed[plugin].load()
            file = Path(module.__file__)
            for path in sorted(file.parent.rglob("*.py")) if file.name == "__init__.py" else [file]:
                self.plugin_code[str(path)] = self._text(path)
            return module
        code = self.previous.files[plugin] if self.sent_code and self.previous else self._text(Path(plugin))
        self.plugin_code[plugin] = code
        return load_module(plugin, code)

    def _register(self, module: ModuleType, *, plugin: bool) -> None:
        for value in _public(module):
            if isinstance(value, Family):
                self._families.append(value)
                continue
            if isinstance(value, Feature):
                self.define(value)
                self.plugin_features.append(value.name)
            elif issubclass(value, Source):
                self.sources[value.name] = value
            elif self._stages.setdefault(value.name, value) is not value:
                raise FeaturestoreError(f"There are two pipelines named {value.name}; rename yours.")
            if plugin:
                self._from_plugins.add(value.name)


def widest(lookbacks: Iterable[int | None]) -> int | None:
    listed = list(lookbacks)
    return None if None in listed else max(filter(None, listed), default=0)


def _public(module: ModuleType) -> Iterator[Any]:
    for name in getattr(module, "__all__", None) or list(vars(module)):
        value = getattr(module, name)
        named_class = isinstance(value, type) and issubclass(value, Stage | Source) and "name" in vars(value)
        if named_class or isinstance(value, Feature | Family):
            yield value


def _validate(stages: list[Stage]) -> None:
    tables: list[str] = [name for stage in stages for name in stage.views]
    for stage in stages:
        if stage.table.lower() in (*RESERVED, *tables) or not IDENTIFIER.fullmatch(stage.table):
            raise FeaturestoreError(f"{stage.table!r} cannot name a table; use a new name of letters, digits and _.")
        if isinstance(stage, Lookup) and stage.source.lower() not in tables:
            raise FeaturestoreError(f"{stage.name} needs the table {stage.source}; add its pipeline, such as analyses.")
        names = list(KEYS)
        for column in stage.columns:
            if column.name.lower() in names or not IDENTIFIER.fullmatch(column.name):
                raise FeaturestoreError(
                    f"{stage.table} cannot have a second or oddly named column {column.name!r}; rename it."
                )
            names.append(column.name.lower())
        tables.append(stage.table.lower())
