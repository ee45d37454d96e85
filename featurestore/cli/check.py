"""`check data`, `check leaks`, `check files` and `check drift`. Each exits with 1 if it finds a fault."""

from dataclasses import astuple
from pathlib import Path
from typing import Annotated

import typer

import featurestore as fs
from featurestore.cli import options
from featurestore.cli.output import ProgressBars, print_json, print_table
from featurestore.errors import some
from featurestore.formatting import counted, figure

app = typer.Typer(no_args_is_help=True, help="Check the data, the features, the files, or drift since training.")
SHOWN = 10


@app.command()
def data(
    name: options.Named = None,
    at: options.At = None,
    as_json: options.Json = False,
    store: options.Store = None,
    cache: options.Cache = None,
) -> None:
    """Find gaps, impossible bars, bad dividends, missed splits and changes of unit."""
    found = fs.load(name or at, store=store).check_data()
    found["date"] = found["date"].dt.date
    if as_json:
        print_json(found.to_dict("records"))
    elif found.empty:
        print("No faults found.")
    else:
        shown = (
            found.sort_values(["serious", "fault"], ascending=[False, True], kind="stable").groupby("fault").head(SHOWN)
        )
        print_table(("symbol", "date", "fault", "detail"), shown.drop(columns="serious").itertuples(index=False))
        counts = ", ".join(f"{fault}: {count:,}" for fault, count in found["fault"].value_counts().items())
        print(
            f"\n{counts}; {found['serious'].sum():,} serious."
            + (" --json lists them all." if len(shown) < len(found) else "")
        )
    raise typer.Exit(int(found["serious"].any()))


@app.command()
def leaks(
    name: options.Named = None,
    at: options.At = None,
    symbols: Annotated[int, typer.Option(min=0, help="How many symbols to probe; 0 for all.")] = 100,
    cuts: Annotated[int, typer.Option(min=1, help="How many dates to cut at.")] = 5,
    seed: Annotated[int, typer.Option(min=0, help="Chooses the symbols and dates.")] = 0,
    as_json: options.Json = False,
    store: options.Store = None,
    cache: options.Cache = None,
) -> None:
    """Show that no column reads a later bar, or more than its declared look-back."""
    report = fs.check_leaks(
        name or at, symbols=symbols, cuts=cuts, seed=seed, store=store, cache=cache, progress=ProgressBars()
    )
    if as_json:
        print_json(report)
    else:
        if report.leaks:
            print_table(("table", "column", "symbol", "first date", "fault"), map(astuple, report.leaks))
        print(
            f"{len(report.leaks) or 'No'} leaks in {report.version}: {report.columns} columns, "
            f"{report.symbols} symbols, {report.probes} probes."
        )
    raise typer.Exit(int(bool(report.leaks)))


@app.command()
def files(
    name: options.Named = None,
    at: Annotated[str | None, options.text("One version. [default: all in the store]", "NAME")] = None,
    as_json: options.Json = False,
    store: options.Store = None,
    cache: options.Cache = None,
) -> None:
    """Find missing, truncated and altered parts."""
    found = fs.check_files(name or at, store=store)
    if as_json:
        print_json(found)
    elif found:
        print_table(
            ("part", "problem", "used by"), [(part.path, part.problem, some(part.versions[::-1], 3)) for part in found]
        )
        print(
            "\n`featurestore build --name NAME` mends the newest version, and "
            "`--from NAME@VERSION --name OTHER` an older one."
        )
    else:
        print("Every part is whole.")
    raise typer.Exit(int(bool(found)))


@app.command()
def drift(
    run: Annotated[Path, typer.Argument(help="A run's folder.")],
    at: Annotated[str | None, options.text("[default: the newest version of the run's dataset]", "NAME")] = None,
    days: Annotated[int, typer.Option(min=1, help="How many of the newest dates to check.")] = 21,
    as_json: options.Json = False,
    store: options.Store = None,
    cache: options.Cache = None,
) -> None:
    """Compare the newest rows with the rows that a run was trained on."""
    snapshot = fs.load(at, store=store, cache=cache) if at else None
    found = fs.check_drift(run, snapshot, days=days, store=store, cache=cache)
    drifted = int(found["drifted"].sum())
    if as_json:
        print(found.to_json(orient="records", indent=2))
    else:
        shown = found.head(max(drifted, SHOWN)).assign(drifted=found["drifted"].map({True: "yes", False: ""}))
        print_table([name.replace("_", " ") for name in shown], [map(figure, row) for row in shown.to_numpy()])
        print(
            f"\n{drifted or 'None'} of {counted(len(found), 'column')} drifted in the newest {counted(days, 'date')}."
        )
    raise typer.Exit(int(bool(drifted)))
