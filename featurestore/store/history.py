"""`log`, `tag` and `info`: what a store's manifests say, without opening any data."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from featurestore.locations import Location
from featurestore.store.manifest import Manifest
from featurestore.store.versions import Store


@dataclass(frozen=True)
class Entry:
    """One version in a log. `rows` counts its bars, and `change` says how it differs from the version before."""

    version: int
    created: str
    tags: tuple[str, ...]
    last_date: str
    rows: int
    change: str


def log(name: str | None = None, *, store: Location = None, limit: int | None = None) -> list[Entry]:
    """List a dataset's versions.

    Parameters
    ----------
    name : str, optional
        The dataset. By default, the store's only one.
    store : str or Path, optional
        The store. By default `FEATURESTORE_STORE`, or else `data/store`.
    limit : int, optional
        The most versions to list.

    Returns
    -------
    list of Entry
        Newest first.

    Examples
    --------
    >>> fs.log("demo")[-1].change
    'first build'
    """
    opened = Store.open(store)
    name, versions = opened.history(name and name.partition("@")[0])
    tags = opened.tags(name)
    manifests = opened.files.map(partial(opened.manifest, name), versions[::-1][: limit and limit + 1])
    return [
        Entry(
            new.version,
            new.created,
            tuple(tag for tag, version in tags.items() if version == new.version),
            new.market["last_date"],
            new.table("bars").rows,
            _change(old, new),
        )
        for new, old in zip(manifests[:limit], [*manifests[1:], None], strict=False)
    ]


def tag(at: str | None, name: str, *, store: Location = None) -> str:
    """Give a version a lasting name, which also keeps it from `gc`.

    Parameters
    ----------
    at : str or None
        The version, as `NAME`, `NAME@3` or `NAME@TAG`. None is the newest version of the only dataset.
    name : str
        The tag. It never moves to another version.
    store : str or Path, optional
        The store. By default `FEATURESTORE_STORE`, or else `data/store`.

    Returns
    -------
    str
        The version that was tagged, as `NAME@3`.

    Examples
    --------
    >>> fs.tag("demo", "paper")
    'demo@1'
    """
    from featurestore.store.locks import gate

    opened = Store.open(store)
    ref = opened.resolve(at).ref
    with gate(opened):
        manifest = opened.resolve(ref)
        opened.tag(manifest.name, manifest.version, name)
    return ref


def untag(dataset: str | None, name: str, *, store: Location = None) -> None:
    """Remove a tag, so that `gc` may expire its version.

    Parameters
    ----------
    dataset : str or None
        The dataset. None is the store's only one.
    name : str
        The tag.
    store : str or Path, optional
        The store. By default `FEATURESTORE_STORE`, or else `data/store`.

    Examples
    --------
    >>> fs.untag("demo", "paper")
    """
    opened = Store.open(store)
    opened.untag(opened.resolve(dataset).name, name)


def describe(store: Store, manifest: Manifest) -> dict[str, Any]:
    """Everything known about a version, as plain data."""
    return {
        "name": manifest.name,
        "version": manifest.version,
        "created": manifest.created,
        "origin": manifest.origin,
        "tags": [tag for tag, version in store.tags(manifest.name).items() if version == manifest.version],
        "recipe": manifest.recipe,
        "market": {name: value for name, value in manifest.market.items() if name not in ("downloaded", "by_symbol")},
        "caveats": list(manifest.caveats),
        "tables": {
            name: {
                "rows": table.rows,
                "bytes": table.bytes,
                "keys": list(table.keys),
                "columns": [asdict(column) for column in table.columns],
                "lineage": table.lineage,
            }
            for name, table in manifest.tables.items()
        },
        "views": {name: asdict(view) for name, view in manifest.views.items()},
        "files": manifest.files,
    }


def changed_settings(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """The dotted keys at which two nested settings differ, each with its old and new value."""
    before, after = dict(_flat(old)), dict(_flat(new))
    return {key: (before.get(key), after.get(key)) for key in before | after if before.get(key) != after.get(key)}


def _flat(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _change(old: Manifest | None, new: Manifest) -> str:
    if new.origin:
        return f"from {new.origin}"
    if old is None:
        return "first build" if new.version == 1 else "oldest kept"
    changes = []
    if added := new.table("bars").rows - old.table("bars").rows:
        changes.append(f"{added:+,} bars")
    if settings := changed_settings(old.recipe, new.recipe):
        changes.append(f"recipe: {', '.join(settings)}")
    if not added and new.table("bars").parts != old.table("bars").parts:
        changes.insert(0, "restated bars")
    if not changes:
        differing = [name for name, table in new.tables.items() if table.parts != old.tables.get(name, table).parts]
        changes.append(f"restated {', '.join(differing)}" if differing else "metadata")
    return "; ".join(changes)
