"""`llm plan`, `try`, `retry`, `replay`, `export` and `import`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import featurestore as fs
from featurestore.cli import options
from featurestore.cli.output import ProgressBars, print_json, print_table, printable

app = typer.Typer(no_args_is_help=True, help="Plan, try, replay and move LLM replies.")


def _prompts(at: str | None, **settings: Any) -> Any:
    from featurestore.pipelines.analyses.planning import prompts_of

    return prompts_of(at, **settings)


@app.command()
def plan(
    at: options.At = None,
    llm: options.Llm = None,
    llm_url: options.LlmUrl = None,
    prompt: options.Prompt = None,
    batch: options.Batch = False,
    as_json: options.Json = False,
    store: options.Store = None,
    cache: options.Cache = None,
) -> None:
    """Count the prompts and price the new ones. Spends nothing."""
    tables = _prompts(at, llm=llm, llm_url=llm_url, prompt=prompt, store=store, cache=cache)
    plans = {table.table: table.plan(batch=batch) for table in tables}
    cut = {table.table: table.cut for table in tables}
    if as_json:
        print_json(plans if tables[1:] else plans[tables[0].table])
        return
    for name, found in plans.items():
        rows = [("rows", found.rows), ("distinct prompts", found.prompts), ("cached", found.cached), ("new", found.new)]
        rows += [("events cut by a limit", cut[name])] if cut[name] else []
        rows += [("failed too often to ask", found.failed)] if found.failed else []
        rows += [("input tokens, about", found.input_tokens), ("output tokens, about", found.output_tokens)]
        for title, dollars in (("dollars, about", found.dollars), ("dollars, at most", found.most_dollars)):
            rows.append((title, "unknown price" if dollars is None else f"{dollars:,.4f}"))
        print_table((f"{name}: {found.model}" if tables[1:] else found.model, ""), rows)


@app.command("try")
def try_prompts(
    count: Annotated[int, typer.Option("-n", min=1, help="How many prompts.")] = 5,
    at: options.At = None,
    llm: options.Llm = None,
    llm_url: options.LlmUrl = None,
    llm_key_env: options.LlmKeyEnv = None,
    prompt: options.Prompt = None,
    budget: options.Budget = None,
    max_calls: options.MaxCalls = None,
    store: options.Store = None,
    cache: options.Cache = None,
) -> None:
    """Show a few prompts and their replies. New replies need --budget or --max-calls, and are cached."""
    tables = _prompts(at, llm=llm, llm_url=llm_url, llm_key_env=llm_key_env, prompt=prompt, store=store, cache=cache)
    allowance = fs.llm.Allowance.of(budget, max_calls)
    for found in tables:
        prompts = found.sample(count)
        problem = found.client.fetch(prompts, allowance, ProgressBars()) if allowance else None
        for text, reply in zip(prompts, found.client.cached(prompts), strict=True):
            absent = "(no reply)" if allowance else f"(not cached; --max-calls {count} asks the model)"
            text, images = fs.llm.split_images(text)
            text += "\n(an image is attached)" * len(images)
            print(printable(f"--- prompt\n{text}\n--- reply\n{reply or absent}"), end="\n\n")
        if problem:
            raise fs.FeaturestoreError(problem)


@app.command()
def retry(store: options.Store = None, cache: options.Cache = None) -> None:
    """Let the prompts that kept failing be asked again by the next build. Spends nothing."""
    print(f"{fs.llm.retry_failed(cache=cache):,} prompts may be asked again.")


@app.command()
def replay(
    at: options.At = None,
    name: Annotated[
        str | None, options.text("Also write the rebuilt dataset under this name.", "NAME", "--name")
    ] = None,
    llm: options.Llm = None,
    llm_url: options.LlmUrl = None,
    prompt: options.Prompt = None,
    store: options.Store = None,
    cache: options.Cache = None,
) -> None:
    """Render every prompt again and answer it from stored replies, with no key and no network."""
    settings: dict[str, Any] = {"llm": llm, "llm_url": llm_url, "prompt": prompt, "store": store, "cache": cache}
    for table in _prompts(at, frozen=True, **settings):
        found = table.replay()
        print(
            f"Replayed {found.prompts:,} prompts of {found.version}: {found.from_version:,} "
            f"from the version, {found.from_cache:,} from the cache."
        )
        if found.changed:
            print(f"The cache holds other replies to {found.changed:,} of them; the version's own were used.")
    if name:
        print(f"Built {fs.build(origin=found.version, name=name, progress=ProgressBars(), **settings).manifest.ref}.")


@app.command()
def export(
    file: Annotated[Path, typer.Argument(help="A new file.")], store: options.Store = None, cache: options.Cache = None
) -> None:
    """Write the reply cache to a .parquet or .jsonl file."""
    print(f"Exported {fs.llm.export_cache(file, cache=cache):,} replies to {file}.")


@app.command("import")
def import_replies(
    file: Annotated[Path, typer.Argument(help="What `llm export` wrote.")],
    store: options.Store = None,
    cache: options.Cache = None,
) -> None:
    """Add an export's replies to the cache."""
    print(f"Imported {fs.llm.import_cache(file, cache=cache):,} new replies.")
