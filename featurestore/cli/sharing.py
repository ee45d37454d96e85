"""`report`, `bundle` and `reproduce`."""

from pathlib import Path
from typing import Annotated

import typer

import featurestore as fs
from featurestore.cli import options
from featurestore.cli.output import ProgressBars, print_table
from featurestore.cli.runs import Run

app = typer.Typer()


@app.command()
def report(
    run: Annotated[Path | None, typer.Argument(help="A run's folder; without one, the report is of a dataset.")] = None,
    out: Annotated[Path, options.text("[default: report.html]", "FILE")] = Path("report.html"),
    at: options.At = None,
    store: options.Store = None,
    cache: options.Cache = None,
) -> None:
    """Write one self-contained HTML page about a run or a dataset."""
    print(f"Wrote {fs.report(run or fs.load(at, store=store, cache=cache), out, store=store, cache=cache)}")


@app.command()
def bundle(
    run: Run,
    out: Annotated[Path | None, options.text("[default: the run's name, with .zip]", "FILE")] = None,
    bars: Annotated[bool, typer.Option("--bars", help="Include the bars, if you may pass them on.")] = False,
    store: options.Store = None,
    cache: options.Cache = None,
) -> None:
    """Pack a run into one file that `reproduce` can run again."""
    print(f"Wrote {fs.bundle(run, out or f'{run.resolve().name}.zip', bars=bars, store=store, cache=cache)}")


@app.command()
def reproduce(
    file: Annotated[Path, typer.Argument(help="A bundle.")],
    source: Annotated[str | None, options.text("The bars, if the bundle has none.", "SOURCE")] = None,
    trust_code: Annotated[bool, typer.Option("--trust-code", help="Run the bundle's plug-ins and network.")] = False,
    out: Annotated[Path | None, options.text("The new run's folder.", "DIR")] = None,
    store: options.Store = None,
    cache: options.Cache = None,
) -> None:
    """Rebuild a bundle's data, train again and compare the metrics. Exits with 1 if they differ."""
    found = fs.reproduce(
        file, source=source, trust_code=trust_code, out=out, store=store, cache=cache, progress=ProgressBars()
    )
    if found.differences:
        print_table(("metric", "bundled", "now"), [(name, *values) for name, values in found.differences.items()])
        for library, (bundled, now) in found.libraries.items():
            print(f"The bundle was made with {library} {bundled}, and this is {now}.")
    print(f"The metrics {'differ' if found.differences else 'are identical'}. The run is in {found.run.folder}.")
    raise typer.Exit(int(bool(found.differences)))
