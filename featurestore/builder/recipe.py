"""The recipe: what a dataset is made of. A dataset remembers it, and a file or flags amend it."""

import datetime
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from featurestore.errors import FeaturestoreError, unknown
from featurestore.hashing import hash_values
from featurestore.llm import check_key_variable
from featurestore.locations import absolute, shipped
from featurestore.market.sources.paths import SAMPLE, STORED
from featurestore.store.versions import NAME
from featurestore.tomls import read_named_toml

Settings = dict[str, Any]
DEFAULT_PIPELINES = ("indicators", "visibility", "charts", "analyses", "embeddings")
NAMED_SOURCES = ("yahoo", "tushare", SAMPLE, STORED)
# Flags that set a key in one pipeline's table.
SHORTCUTS = {"llm": "analyses", "llm_url": "analyses", "llm_key_env": "analyses", "prompt": "analyses"}
SHORTCUTS |= {"encoder": "embeddings"}


class Options(BaseModel):
    """A table of a recipe. Unknown keys are refused."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)
    nested: ClassVar[int] = 0
    """How many levels of further tables it holds, which an error then names."""

    @classmethod
    def parse(cls, settings: Mapping[str, Any], table: str = "") -> Self:
        try:
            return cls.model_validate(settings)
        except ValidationError as error:
            problem = error.errors()[0]
            *outer, key = [part for part in problem["loc"] if isinstance(part, str)][: 1 + cls.nested]
            table = ".".join(outer) or table
            if problem["type"] == "missing":
                raise FeaturestoreError(f"[{table}] needs the key {key}; add it.") from None
            if problem["type"] == "extra_forbidden":
                raise unknown("recipe key", key, cls.model_fields, table and f"[{table}]") from None
            message = problem["msg"][0].lower() + problem["msg"][1:]
            raise FeaturestoreError(
                f"{table and table + '.'}{key} cannot be {problem['input']!r}: {message}."
            ) from None


class Recipe(Options):
    universe: str
    source: str | tuple[str, ...] | None = None
    members: str | None = None
    sectors: str | None = None
    renames: str | None = None
    top: int | None = Field(None, gt=0)
    start: datetime.date | None = None
    interval: Literal["1d", "1h", "30m", "15m", "5m", "1m"] | None = None
    calendar: str | None = None
    columns: str | None = None
    date_format: str | None = None
    decimal: Literal[".", ","] | None = None
    tz: str | None = None
    stamp: Literal["start", "end"] | None = None
    pipelines: tuple[str, ...] = DEFAULT_PIPELINES
    plugins: tuple[str, ...] = ()
    options: dict[str, Settings] = Field(default_factory=dict)

    @property
    def sources(self) -> tuple[str, ...]:
        """The sources that every build reads. With none, the market's default service is used."""
        return (self.source,) if isinstance(self.source, str) else self.source or ()

    def settings(self) -> Settings:
        """The recipe as a TOML file would give it: each pipeline's options in a table of its name."""
        return self.model_dump(mode="json", exclude_none=True, exclude={"options"}) | self.options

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
    if "llm_url" in settings:
        settings.setdefault("llm_key_env", "")  # A key that was named for one server must not follow to the next.
    for key, pipeline in SHORTCUTS.items():
        if key in settings:
            settings[pipeline] = settings.get(pipeline, {}) | {key: settings.pop(key)}
    for table in (settings.get("analyses"), *(_table(settings, "tables").values())):
        if isinstance(table, Mapping):
            check_key_variable(table.get("llm_key_env"))  # A key given by mistake must never reach the store.
    if isinstance(settings.get("universe"), list | tuple):
        settings["universe"] = ",".join(map(str, settings["universe"]))
    for key in ("pipelines", "plugins"):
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
    if isinstance(table := settings.get("analyses"), dict) and table.get("prompt"):
        table["prompt"] = _located(table["prompt"], base, ("state", "values"))
    if isinstance(tables := settings.get("data"), dict):
        for name, table in tables.items():
            if isinstance(table, Mapping):
                tables[name] = normalised(table) | (
                    {"file": str(absolute(table["file"], base))} if table.get("file") else {}
                )
    if isinstance(table := settings.get("embeddings"), dict) and table.get("encoder"):
        folder = absolute(str(table["encoder"]), base)
        table["encoder"] = str(folder) if folder.is_dir() else table["encoder"]
    return settings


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
