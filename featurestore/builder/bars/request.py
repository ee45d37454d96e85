"""What the first half of a build is asked to do."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from featurestore.builder.recipe import Recipe
from featurestore.builder.request import Request
from featurestore.market.sources.service import Source
from featurestore.market.universes import INDICES, listed_symbols
from featurestore.progress import SILENT, Progress
from featurestore.store.manifest import Manifest


@dataclass(frozen=True)
class IngestRequest:
    """A build's request, with what its plug-ins add.

    Attributes
    ----------
    build : Request
        The recipe, the version to start from, and this run's choices.
    downloads : Path
        The folder in which a service's replies wait until the build has committed.
    services : Mapping[str, type[Source]]
        The services that a recipe may name as a source.
    needed_symbols : Set[str]
        The symbols that features read by name, such as an index. They get bars, and are not members.
    """

    build: Request
    downloads: Path
    services: Mapping[str, type[Source]]
    needed_symbols: Set[str] = frozenset()
    progress: Progress = SILENT

    @property
    def recipe(self) -> Recipe:
        return self.build.recipe

    @property
    def previous(self) -> Manifest | None:
        return self.build.base

    @property
    def start(self) -> np.datetime64 | None:
        return np.datetime64(self.recipe.start) if self.recipe.start else None

    @property
    def end(self) -> np.datetime64 | None:
        return np.datetime64(self.build.run.end) if self.build.run.end else None

    @property
    def named_symbols(self) -> list[str] | None:
        """The symbols of a universe that spells them out."""
        recipe = self.recipe
        return None if recipe.members and "," not in recipe.universe else listed_symbols(recipe.universe)

    @property
    def index_calendar(self) -> str | None:
        """The calendar of a universe that is a known index."""
        return INDICES[self.recipe.universe].calendar if self.recipe.universe in INDICES else None

    @property
    def cache(self) -> Path:
        return self.build.run.cache
