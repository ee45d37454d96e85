"""The pipelines, features and sources that a recipe can use: the built-in plug-in's, and those of the user's."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from featurestore.builder.plugins.bar_features import BAR_FEATURES, kept_feature
from featurestore.builder.plugins.features import Family, Feature
from featurestore.builder.plugins.stages import Stage
from featurestore.config import read_text
from featurestore.errors import FeaturestoreError, unknown
from featurestore.fingerprints import Code, read_code
from featurestore.loading import forget_edited, load_module
from featurestore.market.sources.service import Source
from featurestore.market.sources.tushare import Tushare
from featurestore.market.sources.yahoo import Yahoo

BUILT_IN = "featurestore.pipelines"
ENTRY_POINTS = "featurestore.plugins"


@dataclass(frozen=True)
class Origin:
    """Where a definition's code is. For a user's plug-in, `name` picks it out among the file's other definitions."""

    file: str
    name: str | None = None
    text: str | None = None
    libraries: tuple[str, ...] = ()

    @classmethod
    def of(cls, value: Any, libraries: tuple[str, ...] = ()) -> "Origin":
        """Give the origin of one of this package's classes or functions."""
        return cls(str(sys.modules[value.__module__].__file__), libraries=libraries)

    @property
    def is_plugin(self) -> bool:
        return self.name is not None

    @cached_property
    def code(self) -> Code:
        return read_code(self.file, only=[self.name] if self.name else (), text=self.text)


@dataclass
class Registry:
    """Everything that the plug-ins define. `texts` has the source of the user's files, by path."""

    pipelines: dict[str, type[Stage]] = field(default_factory=dict)
    features: dict[str, tuple[Feature, Origin]] = field(default_factory=dict)
    families: list[tuple[Family, Origin]] = field(default_factory=list)
    sources: dict[str, type[Source]] = field(default_factory=lambda: {"yahoo": Yahoo, "tushare": Tushare})
    origins: dict[type[Stage], Origin] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)

    @classmethod
    def load(cls, plugins: Sequence[str], sent: Mapping[str, str] | None = None) -> "Registry":
        """Import the built-in plug-in and the named ones.

        Code comes from the user's own files and packages, never from a store. `sent` is the plug-ins' text, as the
        user's own running build sent it to a cluster's worker.
        """
        registry, bars = cls(), Origin.of(BAR_FEATURES[0].compute)
        registry.features = {feature.name: (feature, bars) for feature in BAR_FEATURES}
        registry._add(import_module(BUILT_IN), None)
        for plugin in plugins:
            if Path(plugin).is_absolute():
                text = sent[plugin] if sent else read_text(Path(plugin))
                module = load_module(plugin, text)
            else:
                module = _installed(plugin)
                text = read_text(Path(str(module.__file__)))
            file = str(module.__file__)
            helpers = [path for path in read_code(file, text=text).user_files if path != Path(file).resolve()]
            registry.texts |= {str(path): path.read_text("utf-8", "replace") for path in helpers} | {file: text}
            registry._add(module, text)
        return registry

    @property
    def plugin_features(self) -> tuple[str, ...]:
        return tuple(name for name, (_, origin) in self.features.items() if origin.is_plugin)

    def find(self, name: str) -> tuple[Feature, Origin] | None:
        """Find a feature that belongs to no table."""
        if name in self.features:
            return self.features[name]
        return next(((found, origin) for family, origin in self.families if (found := family.find(name))), None)

    def examples(self) -> list[str]:
        """List the names of features, with a few of each family."""
        return [*self.features, *(example for family, _ in self.families for example in family.examples())]

    def require_free(self, name: str) -> None:
        """Refuse a name that a feature already has."""
        if self.find(name):
            raise FeaturestoreError(f"{name} is the name of a built-in or earlier feature; rename yours.")

    def add_kept(self, names: Iterable[str]) -> None:
        """Take in the other columns that the table `bars` keeps from a file."""
        for name in names:
            if self.find(name):
                raise FeaturestoreError(f"{name} is the name of a feature; give --keep-columns 'NEW_NAME={name}'.")
            self.features[name] = kept_feature(name), Origin.of(kept_feature)

    def _add(self, module: ModuleType, text: str | None) -> None:
        """Take in a module's definitions. `text` is its source, if it is the user's."""
        for name, value in _definitions(module):
            libraries = value.libraries if isinstance(value, Family) else ()
            if text is not None:
                libraries = ("numpy", "pandas") if isinstance(value, Feature) else libraries
                origin = Origin(str(module.__file__), name, text, libraries)
            else:
                origin = Origin.of(value.find if isinstance(value, Family) else value, libraries)
            if isinstance(value, Family):
                self.families.append((value, origin))
            elif isinstance(value, Feature):
                self.require_free(value.name)
                self.features[value.name] = value, origin
            elif issubclass(value, Source):
                self.sources[value.name] = value
            elif self.pipelines.setdefault(value.name, value) is not value:
                raise FeaturestoreError(f"There are two pipelines named {value.name}; rename yours.")
            else:
                self.origins.setdefault(value, origin)


def _installed(plugin: str) -> ModuleType:
    installed = {point.name: point for point in entry_points(group=ENTRY_POINTS)}
    if plugin not in installed:
        raise unknown("plug-in", plugin, installed)
    if (spec := find_spec(installed[plugin].module)) and spec.origin:
        forget_edited(Path(spec.origin))
    return installed[plugin].load()


def _definitions(module: ModuleType) -> Iterator[tuple[str, Any]]:
    for name in getattr(module, "__all__", None) or list(vars(module)):
        value = getattr(module, name)
        named_class = isinstance(value, type) and issubclass(value, Stage | Source) and "name" in vars(value)
        if named_class or isinstance(value, Feature | Family):
            yield name, value
