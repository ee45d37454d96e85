"""`ls`, `runs`, `drop` and `rename`."""

from typing import Annotated

import typer

import featurestore as fs
from featurestore.cli import options
from featurestore.cli.output import print_json, print_table, printable
from featurestore.errors import some
from featurestore.formatting import counted, figure, size

app = typer.Typer()
Dataset = Annotated[str, typer.Argument(help="A dataset's name.")]


@app.command()
def ls(as_json: options.Json = False, store: options.Store = None, cache: options.Cache = None) -> None:
    """List the store's datasets."""
    found = fs.ls(store=store)
    if as_json:
        print_json(found)
    elif not found:
        print("The store has no datasets; `featurestore build --universe demo` builds one.")
    else:
        headers = ("dataset", "version", "built", "interval", "last date", "symbols", "bars", "size", "tags")
        rows = [
            (d.name, d.version, d.created, d.interval, d.last_date, d.symbols, d.rows, size(d.bytes), some(d.tags))
            for d in found
        ]
        print_table(headers, rows, right=["size"])


@app.command()
def runs(
    name: options.Named = None,
    at: Annotated[str | None, options.text("Only this dataset's runs.", "NAME")] = None,
    folder: Annotated[str | None, options.text("Only the runs inside this folder.", "DIR")] = None,
    as_json: options.Json = False,
    store: options.Store = None,
    cache: options.Cache = None,
) -> None:
    """List the finished runs with their metrics, newest first."""
    from featurestore.evaluation.run_list import MAIN_METRICS

    found = fs.runs(name or at, folder=folder, store=store)
    if as_json:
        print(found.to_json(orient="records", date_format="iso", indent=2))
    elif found.empty:
        print("There are no finished runs; `featurestore train lightgbm` makes one.")
    else:
        shown = ["model", "version", "horizon", *MAIN_METRICS, "folder"]
        print_table(shown, [map(figure, row) for row in found[shown].itertuples(index=False)], right=MAIN_METRICS)


@app.command()
def drop(
    name: Dataset,
    apply: Annotated[bool, typer.Option("--apply", help="Delete; without it, only show.")] = False,
    as_json: options.Json = False,
    store: options.Store = None,
    cache: options.Cache = None,
) -> None:
    """Delete a dataset: its versions, its tags, and the parts that no other dataset uses."""
    found = fs.drop(name, apply=apply, store=store)
    if as_json:
        print_json(found)
        return
    print(
        f"{'Dropped' if apply else 'Would drop'} {name}: {counted(len(found.versions), 'version')}, and "
        f"{size(found.bytes)} in {counted(found.files, 'file')} that no other dataset uses. Paid replies stay."
    )
    if found.tags:
        print(f"Its tags {'went' if apply else 'would go'} too: {some(found.tags, 10)}")
    if found.runs:
        print(printable(f"These runs {'have lost' if apply else 'would lose'} their data: {some(found.runs, 10)}"))
    if not apply:
        print("Nothing was deleted; --apply deletes.")


@app.command()
def rename(
    old: Dataset,
    new: Annotated[str, typer.Argument(help="Its new name.")],
    store: options.Store = None,
    cache: options.Cache = None,
) -> None:
    """Give a dataset another name. Its versions, tags and runs follow it."""
    fs.rename(old, new, store=store)
    print(f"Renamed {old} to {new}. Update it with `featurestore build --name {new}`.")
