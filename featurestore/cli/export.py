"""`materialize`."""

from pathlib import Path
from typing import Annotated

import typer

import featurestore as fs
from featurestore.cli import options
from featurestore.cli.output import ProgressBars, print_table

app = typer.Typer()


@app.command()
def materialize(
    spec: Annotated[str, typer.Argument(help="A TOML file of inputs, label and split, or a model's name.")],
    out: Annotated[Path, options.text("A new or empty folder.", "DIR")],
    layout: Annotated[str, options.text("[default: parquet]", "parquet|npy|hf|qlib", "--format")] = "parquet",
    at: options.At = None,
    store: options.Store = None,
    cache: options.Cache = None,
) -> None:
    """Write a dataset's splits as files, with a card."""
    card = fs.materialize(spec, fs.load(at, store=store, cache=cache), out=out, format=layout, progress=ProgressBars())
    print_table(
        ("split", "samples", "first", "last"), [(name, *split.values()) for name, split in card["splits"].items()]
    )
    print(f"\nWrote {out} from {card['version']}; {out / 'card.json'} describes it.")
