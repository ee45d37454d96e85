"""Which sources one build reads. This module imports nothing heavy.

A recipe holds the dataset's regular sources. A file that is named later joins them without replacing them: the
version remembers it, and builds read it again whenever it has changed, for as long as it exists.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from featurestore.builder.recipe import Settings, one_or_many
from featurestore.errors import FeaturestoreError
from featurestore.market.sources.paths import STORED, is_path, source_files
from featurestore.store.manifest import Manifest

DEFAULT_SERVICE = "default service"
FRAME = "DataFrame"
FILE_OPTIONS = ("columns", "date_format", "decimal")
READING_OPTIONS = (*FILE_OPTIONS, "tz", "stamp", "calendar", "series")


@dataclass(frozen=True)
class ChosenSource:
    """A source that this build reads.

    Attributes
    ----------
    name : str
        A path, a pattern or a service's name; or `FRAME`, or `DEFAULT_SERVICE`.
    options : Mapping
        What the user has said about reading it, by the keys in `READING_OPTIONS`.
    regular : bool
        Whether the recipe holds it.
    """

    name: str
    options: Mapping[str, str] = field(default_factory=dict)
    regular: bool = True


def listed(source: Any) -> list[str]:
    """A recipe's `source` as a list."""
    return list(source) if isinstance(source, list | tuple) else [source] if source else []


def is_gone(source: str) -> bool:
    """Whether a path no longer leads to any file."""
    try:
        return is_path(source) and not source_files(source)[0].exists()
    except FeaturestoreError:
        return True


def added_sources(base: Manifest | None) -> dict[str, Mapping[str, str]]:
    """The files that were named after the first build, each with its reading options."""
    records = base.market.get("sources", {}) if base else {}
    return {name: record["options"] for name, record in records.items() if record["added"] and is_path(name)}


def remembered_flags(settings: Settings, flags: Settings, *, frame: bool) -> Settings:
    """The flags of an update that amend the recipe. Those that concern only an added source do not.

    A named service replaces the recipe's service, and a named file takes the place of a regular one that has gone.
    """
    regular, named = listed(settings.get("source")), [] if frame else listed(flags.get("source"))
    if regular == [STORED] or named == [STORED] or not (named or frame):
        return flags
    services, files = [name for name in named if not is_path(name)], [name for name in named if is_path(name)]
    kept = [name for name in regular if is_path(name) or not services]
    if files and (missing := [name for name in kept if name not in files and is_gone(name)]):
        kept = [name for name in kept if name not in missing] + files
    kept += services
    for_others = () if set(named) & set(kept) else READING_OPTIONS
    return {key: value for key, value in flags.items() if key not in for_others} | {"source": one_or_many(kept)}


def choose_sources(
    settings: Settings, flags: Settings, added: Mapping[str, Mapping[str, str]], *, frame: bool
) -> tuple[ChosenSource, ...]:
    """The sources that the command names or, if it names none, all the dataset's own, in the order of reading.

    `settings` is the recipe, already amended by the `flags`.
    """
    regular = listed(settings.get("source")) or [DEFAULT_SERVICE]
    named = [FRAME] if frame else listed(flags.get("source"))
    regular = [FRAME] if frame and regular == [STORED] else regular
    given = {key: flags[key] for key in READING_OPTIONS if key in flags} if named else {}
    chosen = []
    for name in named or [*regular, *(name for name in added if name not in regular and not is_gone(name))]:
        options = settings if name in regular else {**added.get(name, {}), **given}
        own = {key: options[key] for key in READING_OPTIONS if options.get(key)}
        chosen += [ChosenSource(name, own, name in regular)] if name != STORED else []
    return tuple(chosen)


def files_of(source: str, excluded: tuple[Path, ...]) -> list[Path]:
    """A source's files, which never include those of the store, the cache or the runs."""
    files = source_files(source, excluded) if is_path(source) else []
    for path in files if len(files) == 1 or not Path(source).is_dir() else ():
        if any(path.resolve().is_relative_to(folder) for folder in excluded[:1]):
            raise FeaturestoreError(
                f"{path.name} is one of the store's own files, which are never a source; --from reuses a version."
            )
    return files
