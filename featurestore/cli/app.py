"""The tree of commands."""

from typing import Annotated

import typer

import featurestore
from featurestore.cli import build, check, export, factors, history, housekeeping, llm, read, runs, serve, sharing

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _version(wanted: bool) -> None:
    if wanted:
        print(featurestore.__version__)
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    """Market bars to versioned, leak-free training data. Start with: featurestore build --universe demo"""


for group in (build, read, history, housekeeping, export, factors, runs, sharing, serve):
    app.add_typer(group.app)
app.add_typer(check.app, name="check")
app.add_typer(llm.app, name="llm")
