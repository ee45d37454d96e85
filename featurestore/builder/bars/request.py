"""What the first half of a build is asked to do."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from pathlib import Path

from featurestore.builder.recipe import Recipe
from featurestore.builder.request import Request
from featurestore.market.sources.service import Source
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
    def cache(self) -> Path:
        return self.build.run.cache
