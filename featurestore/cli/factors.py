"""`factors`."""

from pathlib import Path
from typing import Annotated

import typer

import featurestore as fs
from featurestore.cli import options
from featurestore.cli.output import ProgressBars, print_table, printable

app = typer.Typer()
NAME_WIDTH = 40


@app.command()
def factors(
    names: Annotated[
        list[str],
        typer.Argument(
            help="Formulas, columns, patterns such as 'alpha158.*', files of formulas or of scores, or runs.",
            metavar="NAME|FILE...",
        ),
    ],
    horizons: Annotated[str, options.text("Bars ahead. [default: 1,5,21]", "N,...")] = "1,5,21",
    holdout: Annotated[
        str | None, options.text("Rank on the dates before this, and show the rest apart.", "DATE")
    ] = None,
    start: Annotated[str | None, options.text("The first date to score.", "DATE")] = None,
    end: Annotated[str | None, options.text("The last date to score.", "DATE")] = None,
    quantiles: Annotated[int, options.text("[default: 5]", "N")] = 5,
    cost: Annotated[float, options.text("The cost of a purchase or a sale. [default: 0.0005]", "SHARE")] = 0.0005,
    neutralize: Annotated[
        list[str] | None, options.text("sector, size, a column or a formula to regress out; repeat it.", "NAME")
    ] = None,
    given: Annotated[
        list[str] | None, options.text("A factor to measure the added IC over; repeat it.", "NAME")
    ] = None,
    dialect: Annotated[str | None, options.text("The formulas' spelling.", "alpha101")] = None,
    top: Annotated[int, options.text("How many factors to print. [default: 20]", "N", min=1)] = 20,
    out: Annotated[Path | None, options.text("Write the tear sheet to this HTML file.", "FILE")] = None,
    at: options.At = None,
    as_json: options.Json = False,
    store: options.Store = None,
    cache: options.Cache = None,
) -> None:
    """Test which factors predict returns, and allow for how many were tried."""
    from featurestore.research.tear_sheet import COLUMNS, shown_columns, table_rows

    bars_ahead = [part.strip() for part in horizons.split(",")]
    if not all(part.isdecimal() for part in bars_ahead):
        raise fs.FeaturestoreError(f"--horizons takes whole numbers of bars, such as 1,5,21; got {horizons!r}.")
    screen = fs.factors(
        names,
        fs.load(at, store=store, cache=cache),
        list(map(int, bars_ahead)),
        quantiles=quantiles,
        cost=cost,
        holdout=holdout,
        start=start,
        end=end,
        neutralize=neutralize,
        given=given,
        dialect=dialect,
        out=out,
        progress=ProgressBars(),
    )
    if as_json:
        print(screen.summary.reset_index().to_json(orient="records", indent=2))
        return
    print(printable("\n".join(screen.notes)), end="\n\n")
    headings = [COLUMNS[name][0] for name in shown_columns(screen)]
    rows = [
        (
            name if len(name) <= NAME_WIDTH else f"{name[: NAME_WIDTH - 3]}...",
            horizon,
            *(text for _, text in cells),
            finding,
        )
        for name, horizon, finding, cells in table_rows(screen, top)
    ]
    print_table(("factor", "horizon", *headings, ""), rows, right=headings)
    if len(screen.definitions) > top:
        print(f"... and {len(screen.definitions) - top:,} more factors; --top, --json and --out show them.")
    print(f"\n{printable(screen.verdict())}")
    if out:
        print(f"Wrote {out}")
