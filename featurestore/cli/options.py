"""Options that several commands share."""

import os
from typing import Annotated, Any

import typer


def text(help_text: str, metavar: str = "TEXT", *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=help_text, metavar=metavar, show_default=False, **more)


def _use_cache(folder: str | None) -> str | None:
    """For the whole command, since any read of a store on S3 keeps its copies there."""
    if folder:
        os.environ["FEATURESTORE_CACHE"] = folder
    return folder


Store = Annotated[
    str | None, text("A folder, or s3://bucket/prefix. [default: $FEATURESTORE_STORE, or data/store]", "DIR")
]
Cache = Annotated[
    str | None, text("The cache's folder. [default: $FEATURESTORE_CACHE, or data/cache]", "DIR", callback=_use_cache)
]
At = Annotated[str | None, text("NAME, NAME@VERSION or NAME@TAG. [default: the only dataset]", "NAME")]
Named = Annotated[str | None, typer.Argument(help="The same as --at.", metavar="[NAME]", show_default=False)]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Llm = Annotated[str | None, text("The model that writes the analyses. [default: rules, no model]", "MODEL")]
LlmUrl = Annotated[str | None, text("An OpenAI-compatible server.", "URL")]
LlmKeyEnv = Annotated[str | None, text("The environment variable that holds that server's key.", "VAR")]
Prompt = Annotated[str | None, text("state, values or a template file. [default: state]", "NAME|FILE")]
Budget = Annotated[float | None, text("The most that this run may spend on the LLM.", "USD")]
MaxCalls = Annotated[int | None, text("The most LLM calls that this run may make.", "N")]
Batch = Annotated[bool, typer.Option("--batch", help="Use the Batch API: half price, collected by a later run.")]
