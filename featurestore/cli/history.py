"""`log`, `tag`, `diff` and `gc`."""

from dataclasses import astuple
from typing import Annotated

import typer

import featurestore as fs
from featurestore.cli import options
from featurestore.cli.output import print_json, print_table
from featurestore.errors import some
from featurestore.formatting import size

app = typer.Typer()


@app.command()
def log(
    name: options.Named = None,
    at: options.At = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=0, help="How many versions; 0 for all.")] = 20,
    as_json: options.Json = False,
    store: options.Store = None,
    cache: options.Cache = None,
) -> None:
    """List a dataset's versions, newest first."""
    entries = fs.log(name or at, store=store, limit=limit or None)
    if as_json:
        print_json(entries)
        return
    rows = [(version, created, ", ".join(tags), *rest) for version, created, tags, *rest in map(astuple, entries)]
    print_table(("version", "built", "tags", "last date", "bars", "change"), rows)


@app.command()
def tag(
    words: Annotated[list[str], typer.Argument(metavar="[NAME[@VERSION]] TAG", help="The version, and its new name.")],
    at: options.At = None,
    delete: Annotated[bool, typer.Option("--delete", help="Remove the tag.")] = False,
    as_json: options.Json = False,
    store: options.Store = None,
    cache: options.Cache = None,
) -> None:
    """Name a version for good, and keep it from gc."""
    if len(words) > 2:
        raise fs.FeaturestoreError("Give a version and one tag, as in `featurestore tag sp500@3 paper`.")
    at, name = words[0] if words[1:] else at, words[-1]
    if delete and not words[1:] and "@" in name:
        at, _, name = name.partition("@")
    if delete:
        fs.untag(at, name, store=store)
    version = None if delete else fs.tag(at, name, store=store)
    if as_json:
        print_json({"tag": name, "version": version})
    else:
        print(f"Deleted the tag {name}." if delete else f"Tagged {version} as {name}.")


@app.command()
def diff(
    old: Annotated[str, typer.Argument(help="NAME@VERSION or NAME@TAG.")],
    new: Annotated[str, typer.Argument(help="The same, or NAME for its newest.")],
    as_json: options.Json = False,
    store: options.Store = None,
    cache: options.Cache = None,
) -> None:
    """Tell what changed between two versions, and why."""
    found = fs.diff(old, new, store=store)
    if as_json:
        print_json(found)
        return
    print(f"{found.old} -> {found.new}" + ("" if found.recipe or found.tables else ": no difference"))
    for key, (before, after) in found.recipe.items():
        print(f"recipe: {key} {before} -> {after}")
    for name, change in found.tables.items():
        print(
            f"\n{name}: {change.added:,} rows added, {change.removed:,} removed, "
            f"{change.restated:,} restated ({'; '.join(change.why)})"
        )
        restated = {symbol: rows["restated"] for symbol, rows in change.symbols.items() if rows["restated"]}
        details = {
            "new columns": change.columns_added,
            "dropped columns": change.columns_removed,
            "restated columns": [f"{column} ({count:,})" for column, count in change.columns.items()],
            "restated symbols": [
                f"{symbol} ({restated[symbol]:,})"
                for symbol in sorted(restated, key=restated.__getitem__, reverse=True)
            ],
            "rows added for": [symbol for symbol, rows in change.symbols.items() if rows["added"]],
            "rows removed for": [symbol for symbol, rows in change.symbols.items() if rows["removed"]],
        }
        print(*(f"  {title}: {some(items, 8)}\n" for title, items in details.items() if items), sep="", end="")


@app.command()
def gc(
    keep: Annotated[int | None, options.text("Expire all but each dataset's newest N versions.", "N")] = None,
    older_than: Annotated[float | None, options.text("Expire only versions older than this.", "DAYS")] = None,
    apply: Annotated[bool, typer.Option("--apply", help="Delete; without it, only show.")] = False,
    forget: Annotated[list[str] | None, options.text("Count a run that gc cannot see as deleted.", "RUN")] = None,
    as_json: options.Json = False,
    store: options.Store = None,
    cache: options.Cache = None,
) -> None:
    """Free the parts that no kept version needs."""
    found = fs.gc(keep=keep, older_than=older_than, apply=apply, forget=forget or (), store=store)
    if as_json:
        print_json(found)
        return
    print(f"{'Freed' if apply else 'Would free'} {size(found.bytes)} in {found.files:,} files.")
    if found.versions:
        print(f"{'Expired' if apply else 'Would expire'}: {some(found.versions, 10)}")
    for version in found.protected:
        reasons = [f"the tag {name}" for name in found.tags.get(version, ())]
        reasons += [f"the run {folder}" for folder in found.runs.get(version, ())]
        print(f"Kept {version} for {some(reasons)}")
    if not apply:
        print(
            "Nothing was deleted; --apply deletes"
            + ("." if keep or older_than is not None else ", and --keep N expires old versions.")
        )
