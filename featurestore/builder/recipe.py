"""The recipe: what a dataset is made of. A dataset remembers it, and a file or flags amend it."""

import datetime
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from featurestore.builder.plugins.options import Options
from featurestore.config import read_named_toml, read_toml
from featurestore.errors import FeaturestoreError, unknown
from featurestore.hashing import hash_values
from featurestore.llm import check_key_variable
from featurestore.locations import absolute, shipped
from featurestore.market.sources.paths import SAMPLE, STORED
from featurestore.store.versions import NAME

Settings = dict[str, Any]
# What the built-in plug-in says of itself without being imported, which a build with nothing to do has no time for.
BUILT_IN = read_toml(shipped("pipelines") / "recipe_keys.toml")
DEFAULT_PIPELINES = tuple(BUILT_IN["default"])
GROUPS = ("tables", *BUILT_IN["groups"])
# The columns of the tables `bars` and `corrections`
TAKEN_NAMES = """symbol time date open high low close volume amount price_factor volume_factor adjustment split listing
    source position""".split()  # noqa: SIM905
NAMED_SOURCES = ("yahoo", "tushare", SAMPLE, STORED)


class Recipe(Options):
    """What a dataset is made of. `options` holds the recipe's tables by name, `[tables]` among them."""

    universe: str
    source: str | tuple[str, ...] | None = None
    members: str | None = None
    sectors: str | None = None
    renames: str | None = None
    top: int | None = Field(None, gt=0)
    start: datetime.date | None = None
    interval: Literal["1mo", "1w", "1d", "1h", "30m", "15m", "5m", "1m"] | None = None
    calendar: str | None = None
    columns: str | None = None
    date_format: str | None = None
    decimal: Literal[".", ","] | None = None
    tz: str | None = None
    stamp: Literal["start", "end"] | None = None
    series: Literal["price", "rate"] | None = None
    keep_columns: tuple[str, ...] = ()
    pipelines: tuple[str, ...] = DEFAULT_PIPELINES
    plugins: tuple[str, ...] = ()
    options: dict[str, Settings] = Field(default_factory=dict)

    @property
    def sources(self) -> tuple[str, ...]:
        """The sources that every build reads. With none, the market's default service is used."""
        return (self.source,) if isinstance(self.source, str) else self.source or ()

    @property
    def kept(self) -> dict[str, str]:
        """The header of each kept column, by its name in the dataset. An entry is `HEADER` or `NAME=HEADER`."""
        kept: dict[str, str] = {}
        for entry in self.keep_columns:
            name, _, header = (piece.strip() for piece in entry.partition("="))
            name, header = name if header else re.sub(r"\W+", "_", name).strip("_").lower(), header or name
            if not name.isidentifier() or name.lower() in (*map(str.lower, kept), *TAKEN_NAMES):
                raise FeaturestoreError(f"A kept column cannot be named {name!r}; give --keep-columns 'NAME={header}'.")
            kept[name] = header
        return kept

    def option_files(self) -> list[str]:
        """The files that the pipelines' options name."""
        named = [table[key] for table, key, form in _path_options(self.options) if form != "folder"]
        return [path for path in named if Path(path).is_absolute()]

    def settings(self) -> Settings:
        """The recipe as a TOML file would give it: each pipeline's options in a table of its name."""
        unset = {"options"} if self.keep_columns else {"options", "keep_columns"}
        return self.model_dump(mode="json", exclude_none=True, exclude=unset) | self.options

    @classmethod
    def of(cls, settings: Settings) -> "Recipe":
        tables = {
            key: value for key, value in settings.items() if isinstance(value, dict) and key not in cls.model_fields
        }
        plain = {key: value for key, value in settings.items() if key not in tables}
        if "options" in plain:
            raise unknown("recipe key", "options", DEFAULT_PIPELINES)
        if "universe" not in plain:
            raise no_universe()
        if "start" in plain:
            plain["start"] = day(plain["start"], "--start")
        return cls.parse(plain | {"options": {name: table for name, table in tables.items() if table}})


def no_universe() -> FeaturestoreError:
    return FeaturestoreError("Say what to build: --universe sp500, demo or AAPL,MSFT, or --name of a dataset.")


def day(value: object, flag: str) -> datetime.date:
    try:
        return datetime.date.fromisoformat(str(value)[:10])
    except ValueError:
        raise FeaturestoreError(f"{flag} cannot be {value!r}; write a date as 2020-01-31.") from None


def read_recipe(recipe: str | Path) -> Settings:
    """A TOML file, or the name of a shipped recipe. Its paths are relative to the file."""
    settings, path = read_named_toml("recipe", recipe, shipped("pipelines") / "recipes")
    return normalised(settings, path.parent)


def normalised(given: Mapping[str, Any], base: Path = Path()) -> Settings:
    """Settings as they are remembered: shortcuts in their tables, lists split, and paths absolute."""
    settings: Settings = {
        key: dict(value) if isinstance(value, Mapping) else value for key, value in given.items() if value is not None
    }
    for key, dependent in BUILT_IN["clears"].items():
        if key in settings:
            settings.setdefault(dependent, "")
    for key, pipeline in BUILT_IN["flags"].items():
        if key in settings:
            settings[pipeline] = settings.get(pipeline, {}) | {key: settings.pop(key)}
    for table in (*settings.values(), *_table(settings, "tables").values()):
        if isinstance(table, Mapping):
            check_key_variable(table.get("llm_key_env"))  # A key given by mistake must never reach the store.
    if isinstance(settings.get("universe"), list | tuple):
        settings["universe"] = ",".join(map(str, settings["universe"]))
    for key in ("pipelines", "plugins", "keep_columns"):
        if isinstance(settings.get(key), str):
            settings[key] = [name.strip() for name in settings[key].split(",") if name.strip()]
    if isinstance(settings.get("plugins"), list | tuple):
        settings["plugins"] = [_located(plugin, base) for plugin in settings["plugins"]]
    for key in ("members", "sectors", "renames"):
        if settings.get(key):
            settings[key] = _located(settings[key], base, NAMED_SOURCES)
    if "source" in settings:
        sources = settings["source"] if isinstance(settings["source"], list | tuple) else [settings["source"]]
        settings["source"] = one_or_many([_located(source, base, NAMED_SOURCES) for source in sources if source])
    for group in GROUPS:
        if isinstance(settings.get(group), dict):
            settings[group] = {name: _given(table) for name, table in settings[group].items()}
    for table, key, form in _path_options(settings):
        table[key] = _option_path(table[key], form, base)
    return settings


def _given(table: object) -> object:
    return {key: value for key, value in table.items() if value is not None} if isinstance(table, Mapping) else table


def _path_options(settings: Settings) -> Iterator[tuple[Settings, str, str | list[str]]]:
    """Find each option that may name a file: its table, its key, and its form in recipe_keys.toml."""
    paths = BUILT_IN["paths"]
    any_pipeline = {key: form for keys in paths.values() for key, form in keys.items()}
    tables: list[tuple[object, Settings]] = []
    for name, table in settings.items():
        if name in GROUPS and isinstance(table, dict):
            for inner in table.values():
                pipeline = inner.get("pipeline", name) if isinstance(inner, dict) else name
                # Settings that amend a remembered [tables.NAME] need not repeat its pipeline.
                tables.append((inner, any_pipeline if pipeline == "tables" else paths.get(str(pipeline), {})))
        else:
            tables.append((table, paths.get(name, {})))
    for table, keys in tables:
        if isinstance(table, dict):
            yield from ((table, key, form) for key, form in keys.items() if table.get(key))


def _option_path(value: object, form: str | list[str], base: Path) -> str:
    if isinstance(form, list):
        return _located(value, base, tuple(form))
    path = absolute(str(value), base)
    return str(path) if form == "file" or path.is_dir() else str(value)


def one_or_many(sources: list[str]) -> str | list[str]:
    """Sources as a recipe holds them: one by itself, several as a list, and none as the empty string."""
    distinct = list(dict.fromkeys(sources))
    return distinct if len(distinct) > 1 else "".join(distinct)


def _table(settings: Settings, key: str) -> Settings:
    return settings[key] if isinstance(settings.get(key), dict) else {}


def _located(value: object, base: Path, names: tuple[str, ...] = ()) -> str:
    """An absolute path, so that a nightly job finds it from any folder. A bare word that is no file is a name."""
    path = absolute(text := str(value), base)
    return text if text in names or (re.fullmatch(r"[\w-]+", text) and not path.exists()) else str(path)


def amended(settings: Settings, changes: Settings) -> Settings:
    """`changes` laid over `settings`, table by table. An empty string clears a key."""
    result = settings | changes
    for key, value in changes.items():
        if isinstance(value, dict):
            result[key] = amended(settings[key] if isinstance(settings.get(key), dict) else {}, value)
    return {key: value for key, value in result.items() if value != ""}


def default_name(universe: str) -> str:
    name = re.sub(r"[^\w.,^=+-]", "_", universe.replace(" ", ""))
    return name if NAME.fullmatch(name) else f"symbols-{hash_values(universe)[:8]}"
