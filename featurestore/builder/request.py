"""What one run of `build` is asked to do, worked out from its arguments and the remembered recipe."""

import datetime
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from featurestore.builder.recipe import Recipe, Settings, amended, default_name, no_universe, read_recipe
from featurestore.errors import FeaturestoreError
from featurestore.llm.budget import Allowance
from featurestore.market.sources.paths import STORED, is_path, source_files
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
    """`head` is the dataset's newest version. `base` is what the build starts from: `head`, or the `--from` version."""

    name: str
    recipe: Recipe
    head: Manifest | None
    base: Manifest | None
    run: Run
    frozen: bool = False

    def files(self) -> list[Path]:
        recipe = self.recipe
        listed = [Path(path) for path in (recipe.members, recipe.sectors, recipe.renames) if path and is_path(path)]
        return listed + (source_files(recipe.source) if recipe.source and is_path(recipe.source) else [])

    def gone(self) -> list[str]:
        """What to say about remembered files that no longer exist, for which the version's copies serve."""
        recipe = self.recipe
        named = [recipe.members, recipe.sectors, recipe.renames, *recipe.option_files()]
        paths = [path for path in named if path and is_path(path) and not Path(path).exists()]
        return [f"{path} is gone, so its stored copy was used; name it again if it has moved." for path in paths]

    def fingerprint(self) -> object:
        return self.recipe.settings(), self.run.end, self.run.fetch, self.files()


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
    settings = amended(settings | file, flags)
    settings.pop("name", None)
    request = Request(name, Recipe.of(settings), head, base, run, frozen=bool(origin))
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
    source = recipe.source or ""
    remembered = base and run.fetch and source == base.recipe.get("source")
    if remembered and is_path(source) and not source_files(source)[0].exists():
        raise FeaturestoreError(
            f"The source of {name}, {source}, is gone; give --source, or --no-fetch to keep the stored bars."
        )
    if source == STORED and run.frame is None and (base is None or run.reload):
        raise FeaturestoreError(f"{name} has no source to load from; give --source.")


def _require_compatible(base: Manifest, recipe: Recipe, end: datetime.date | None) -> None:
    for key in CLOCK:
        stored = base.market.get(key) or base.recipe.get(key)
        if getattr(recipe, key) not in (None, stored):
            raise FeaturestoreError(
                f"The bars of {base.name} were stored with {key} {stored or 'unset'}; "
                "give another --name, or --reload to replace them."
            )
    if end and str(end) < base.market["last_date"]:
        raise FeaturestoreError(
            f"{base.name} already reaches {base.market['last_date']}, past --end; "
            f"for a shorter copy, give --from {base.name} --name OTHER."
        )
