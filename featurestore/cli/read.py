"""`sql`, `info`, `show` and `catalog`."""

import re
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import featurestore as fs
from featurestore.cli import options
from featurestore.cli.output import print_json, print_table, printable
from featurestore.cli.tree import draw_graph
from featurestore.errors import FeaturestoreError, unknown
from featurestore.formatting import counted, size

app = typer.Typer()


@app.command()
def sql(
    query: Annotated[str, typer.Argument(help="DuckDB SQL; `featurestore info` lists the tables.")],
    at: options.At = None,
    output: Annotated[Literal["table", "csv", "json"], typer.Option("--format", help="table, csv or json.")] = "table",
    store: options.Store = None,
    cache: options.Cache = None,
) -> None:
    """Query a version."""
    from featurestore.store import results

    connection = fs.load(at, store=store, cache=cache).connect()
    if output == "table":
        names, rows, total = results.preview(connection, query)
        print_table(names, rows)
        if total > len(rows):
            print(f"({len(rows)} of {total:,} rows; --format csv gives them all)")
    else:
        sys.stdout.writelines((results.as_csv if output == "csv" else results.as_json)(connection, query))


@app.command()
def info(
    name: options.Named = None,
    at: options.At = None,
    table: Annotated[str | None, options.text("Describe each column of this table.", "NAME")] = None,
    as_json: options.Json = False,
    store: options.Store = None,
    cache: options.Cache = None,
) -> None:
    """Describe a version: its recipe, its graph of tables, their columns and lineage, and its caveats."""
    described = fs.load(name or at, store=store, cache=cache).info()
    tables, views = described["tables"], described["views"]
    if table and table not in tables | views:
        raise unknown("table", table, tables | views)
    chosen = [] if not table else [table] if table in tables else [views[table]["table"], views[table]["lookup"]]
    if as_json:
        print_json({name: tables[name] for name in chosen} or described)
    elif not table:
        _overview(described)
    else:
        for name in chosen:
            _columns(name, tables[name])


def _overview(described: dict[str, Any]) -> None:
    market, tags = described["market"], "".join(f", tagged {tag}" for tag in described["tags"])
    print(f"{described['name']}@{described['version']}, built {described['created']}{tags}")
    print(
        f"{counted(market['symbols'], 'symbol')}, {market['interval']} bars on the {market['calendar']} calendar, "
        f"{market['first_date']} to {market['last_date']}; price basis: {market['basis']}\n"
    )
    print_table(
        ("recipe", ""),
        [(key, ", ".join(v) if isinstance(v, list) else v) for key, v in described["recipe"].items() if v],
    )
    rows: list[tuple[object, ...]] = []
    for name, table in described["tables"].items():
        names = [column["name"] for column in table["columns"]]
        rows.append(
            (
                name,
                table["rows"],
                size(table["bytes"]),
                ", ".join(names[:7]) + (f", ... ({len(names)})" if names[7:] else ""),
            )
        )
    rows.append(("adjusted_bars", "", "view", "as bars, times their factors"))
    rows += [
        (name, "", "view", ", ".join([*view["columns"], *view["constants"]]))
        for name, view in described["views"].items()
    ]
    print()
    print_table(("table", "rows", "size", "columns"), rows, right=["size"])
    reads = {name: table["lineage"].get("reads", []) for name, table in described["tables"].items()}
    read = {"bars", *(source for sources in reads.values() for source in sources)}
    print("\nEach table is computed from the one above it:")
    print(*draw_graph({name: sources for name, sources in reads.items() if sources or name in read}), sep="\n")
    print(*(f"\nCaveat: {caveat}" for caveat in described["caveats"]), sep="")
    print("\n--table NAME gives each column's definition, unit, inputs and lineage.")


def _columns(name: str, table: dict[str, Any]) -> None:
    print(f"{name}: {table['rows']:,} rows, keyed by {', '.join(table['keys'])}")
    print_table(
        ("column", "kind", "unit", "look-back", "inputs", "definition"),
        [
            (
                c["name"],
                c["kind"],
                c["unit"],
                "all" if c["lookback"] is None else c["lookback"],
                ", ".join(c["inputs"]),
                c["definition"],
            )
            for c in table["columns"]
        ],
    )
    print()
    print_table(("lineage", ""), [(key, str(value)) for key, value in table["lineage"].items()])
    print()


@app.command()
def show(
    symbol: Annotated[str, typer.Argument(help="Such as AAPL.")],
    date: Annotated[str, typer.Argument(help="A date, or a bar's closing time.")],
    at: options.At = None,
    out: Annotated[Path | None, options.text("The picture's file. [default: SYMBOL-DATE.png]", "FILE")] = None,
    store: options.Store = None,
    cache: options.Cache = None,
) -> None:
    """Draw one bar's images, graphs, numbers and texts."""
    from featurestore.datasets.asof import find_bar
    from featurestore.datasets.one_bar import written_texts

    if out and out.suffix.lower() != ".png":
        raise FeaturestoreError(f"The picture is a PNG; name it {out.with_suffix('.png')}.")
    snapshot = fs.load(at, store=store, cache=cache)
    out = out or Path(re.sub(r"[^\w.^-]", "_", f"{symbol}-{date}.png").lstrip("."))
    snapshot.show(symbol, date).save(out)
    texts = written_texts(snapshot.index, find_bar(snapshot.index, symbol, date))
    for column, text in texts.items():
        if text:
            print(printable(f"{column}: {text}" if len(texts) > 1 else text))
    print(f"Wrote {out}")


@app.command()
def catalog(store: options.Store = None, cache: options.Cache = None) -> None:
    """Write each NAME.duckdb anew, after a store is moved or copied."""
    for path in fs.refresh_catalogs(store=store):
        print(f"Wrote {path}")
