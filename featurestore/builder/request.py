"""What one run of `build` is asked to do, worked out from its arguments and the remembered recipe."""

import datetime
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from featurestore.builder.recipe import Recipe, Settings, amended, default_name, no_universe, read_recipe
from featurestore.builder.sources import (
    ChosenSource,
    added_sources,
    choose_sources,
    files_of,
    is_gone,
    listed,
    remembered_flags,
)
from featurestore.errors import FeaturestoreError
from featurestore.llm.budget import Allowance
from featurestore.locations import runs_folder
from featurestore.market.sources.paths import STORED, is_path
from featurestore.market.universes import listed_symbols
from featurestore.store.manifest import Manifest
from featurestore.store.versions import Store

CLOCK = ("interval", "calendar", "tz", "stamp")


@dataclass(frozen=True)
class Run:
    """The choices that hold for one run, and are never remembered. `frame` is a DataFrame of bars."""

    cache: Path
    end: datetime.date | None = None
    allowance: Allowance | None = None
    reload: bool = False
    fetch: bool = True
    frame: Any = None
    replacing: str | None = None
    scheduler: str | None = None
    event_frames: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Request:
    """One build, fully worked out.

    Attributes
    ----------
    head, base : Manifest or None
        The dataset's newest version, and the one that the build starts from: `head`, or the `--from` version.
    frozen : bool
        Whether lists, prompts and own data are taken from `base`, and not from their files.
    sources : tuple of ChosenSource
        The sources to read, in order.
    added : tuple of str
        The files outside the recipe that the dataset goes on following.
    own_folders : tuple of pathlib.Path
        The store, if it is a folder, and then the cache and the runs.
    """

    name: str
    recipe: Recipe
    head: Manifest | None
    base: Manifest | None
    run: Run
    frozen: bool = False
    sources: tuple[ChosenSource, ...] = ()
    added: tuple[str, ...] = ()
    own_folders: tuple[Path, ...] = ()

    def source_files(self, source: ChosenSource) -> list[Path]:
        return files_of(source.name, self.own_folders)

    def files(self) -> list[Path]:
        recipe = self.recipe
        lists = [Path(path) for path in (recipe.members, recipe.sectors, recipe.renames) if path and is_path(path)]
        return lists + [path for source in self.sources if self.run.fetch for path in self.source_files(source)]

    def gone(self) -> list[str]:
        """What to say about remembered files that no longer exist, for which the version's copies serve."""
        recipe = self.recipe
        named = [recipe.members, recipe.sectors, recipe.renames, *recipe.option_files()]
        paths = [path for path in named if path and is_path(path) and not Path(path).exists()]
        return [f"{path} is gone, so its stored copy was used; name it again if it has moved." for path in paths]

    def fingerprint(self) -> object:
        return self.recipe.settings(), self.run.end, self.run.fetch, self.sources, self.files()


def resolve(store: Store, file: Settings, flags: Settings, origin: str | None, run: Run) -> Request:
    """A recipe file replaces each remembered key or table that it has, and flags amend the result."""
    flags = flags | _implied_universe(store, file | flags, origin)
    given = file | flags
    name = _name(store, given, origin)
    head = store.head(name)
    base = store.resolve(origin) if origin else head
    settings = dict(base.recipe) if base else read_recipe("demo") if given.get("universe") == "demo" else {}
    if base and given.get("universe", settings["universe"]) != settings["universe"]:
        settings.pop("members", None)
    if origin and base and base.name != name:
        settings["source"] = STORED
    elif origin and "source" not in given:  # Going back to a version of its own, a dataset keeps its source.
        run = replace(run, fetch=False)
    frame, replacing = run.frame is not None, run.reload and "source" in flags
    updating = base is not None and not replacing and flags.get("source") != ""
    added = added_sources(base) if updating and base and base.name == name else {}
    settings |= file
    settings = amended(settings, remembered_flags(settings, flags, frame=frame) if updating else flags)
    settings.pop("name", None)
    sources = choose_sources(settings, flags, added, frame=frame)
    folders = (Path(str(store.root)), run.cache, runs_folder())
    request = Request(name, Recipe.of(settings), head, base, run, bool(origin), sources, tuple(added), folders)
    _require_possible(request)
    return request


def _implied_universe(store: Store, given: Settings, origin: str | None) -> Settings:
    """A member list names its universe, and a new dataset of a source has all its symbols."""
    if "universe" in given or origin:
        return {}
    if given.get("members") and "name" not in given:
        return {"universe": Path(given["members"]).stem}
    exists = store.versions(str(given["name"])) if "name" in given else store.names()
    return {"universe": "all"} if given.get("source") and not exists else {}


def _name(store: Store, given: Settings, origin: str | None) -> str:
    """With no universe, the name must be that of a dataset, or there must be only one."""
    if origin and "name" not in given:
        raise FeaturestoreError("--from makes another dataset; give it a --name.")
    name = str(given.get("name") or "")
    if "universe" in given or origin:
        return name or default_name(str(given.get("universe")))
    if not (name and store.versions(name)) and not store.names():
        raise no_universe()
    return store.dataset(name)


def _require_possible(request: Request) -> None:
    name, recipe, base, run = request.name, request.recipe, request.base, request.run
    if not recipe.members:
        listed_symbols(recipe.universe)
    if recipe.start and run.end and recipe.start > run.end:
        raise FeaturestoreError(f"--start {recipe.start} is after --end {run.end}, which leaves no dates; swap them.")
    if base and not run.reload:
        _require_compatible(base, recipe, None if request.frozen else run.end)
    for source in listed(base.recipe.get("source")) if base and run.fetch else ():
        if source in (chosen.name for chosen in request.sources) and is_gone(source):
            raise FeaturestoreError(
                f"The source of {name}, {source}, is gone; give --source, or --no-fetch to keep the stored bars."
            )
    if not request.sources and (base is None or run.reload):
        raise FeaturestoreError(f"{name} has no source to load from; give --source.")


def _require_compatible(base: Manifest, recipe: Recipe, end: datetime.date | None) -> None:
    for key in CLOCK:
        given, stored = getattr(recipe, key), base.market.get(key) or base.recipe.get(key) or _settled(base, key)
        if given not in (None, stored, base.recipe.get(key)) and (stored or key != "stamp"):
            raise FeaturestoreError(
                f"The bars of {base.name} were stored with {key} {stored or 'unset'}; "
                "give another --name, or --reload to replace them."
            )
    if end and str(end) < base.market["last_date"]:
        raise FeaturestoreError(
            f"{base.name} already reaches {base.market['last_date']}, past --end; "
            f"for a shorter copy, give --from {base.name} --name OTHER."
        )


def _settled(base: Manifest, key: str) -> str | None:
    """The `stamp` or the `tz` that the first regular source was read with."""
    layouts = [
        layout
        for source in base.market.get("sources", {}).values()
        if not source["added"]
        for layout in source["layouts"]
    ]
    if key == "tz":
        return next((layout["zone"] for layout in layouts), None) or base.market["zone"]
    return next((layout["stamp"] for layout in layouts), None)
