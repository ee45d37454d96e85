"""`serve`."""

from typing import Annotated

import typer

from featurestore.cli import options

app = typer.Typer()


@app.command()
def serve(
    port: Annotated[int, options.text("0 chooses a free one. [default: 8000]", "N", min=0, max=65535)] = 8000,
    host: Annotated[
        str, options.text("Any but a loopback address needs $FEATURESTORE_TOKEN. [default: 127.0.0.1]", "ADDRESS")
    ] = "127.0.0.1",
    allow_host: Annotated[list[str] | None, options.text("Also answer to this name; repeat it.", "NAME")] = None,
    sql_seconds: Annotated[float, options.text("The most time of one query. [default: 10]", "N")] = 10,
    sql_megabytes: Annotated[int, options.text("The most memory of one query. [default: 1000]", "N")] = 1000,
    sql_rows: Annotated[int, options.text("The most rows of one query. [default: 5000000]", "N")] = 5_000_000,
    store: options.Store = None,
    cache: options.Cache = None,
) -> None:
    """Explore the store in a browser, and serve its rows over HTTP. It is read-only."""
    from featurestore.server import process

    process.serve(
        port=port,
        host=host,
        allow_hosts=allow_host or (),
        sql_seconds=sql_seconds,
        sql_megabytes=sql_megabytes,
        sql_rows=sql_rows,
        store=store,
        cache=cache,
    )
