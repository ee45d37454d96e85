"""`train`, `predict`, `backtest`, `compare` and `study`."""

import json
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

import featurestore as fs
from featurestore.cli import options
from featurestore.cli.output import ProgressBars, print_json, print_table
from featurestore.formatting import counted, figure, with_spreads

app = typer.Typer()
Run = Annotated[Path, typer.Argument(help="A run's folder.")]
Set = Annotated[list[str] | None, options.text("Change a setting; repeat it for more.", "KEY=VALUE", "--set")]
Jobs = Annotated[int, options.text("How many fits to make side by side. [default: 1]", "N")]
Scheduler = Annotated[str | None, options.text("Make the fits on this Dask cluster.", "ADDRESS")]


def settings(given: list[str] | None) -> dict[str, Any]:
    """A value is JSON where it reads as such, and text otherwise."""
    found = {}
    for key, equals, value in (item.partition("=") for item in given or ()):
        if not equals:
            raise fs.FeaturestoreError(f"--set takes KEY=VALUE, such as lr=0.001; got {key!r}.")
        try:
            found[key.strip()] = json.loads(value)
        except ValueError:
            found[key.strip()] = value
    return found


def grid_values(given: list[str]) -> dict[str, list[Any]]:
    """Each setting's values are a JSON list, or are separated by commas."""
    return {
        key: values if isinstance(values, list) else [settings([f"_={value}"])["_"] for value in str(values).split(",")]
        for key, values in settings(given).items()
    }


@app.command()
def train(
    model: Annotated[
        str,
        typer.Argument(help="ranker, lightgbm, cirgnn, estimate, msgformer, transformer-cnn, ... or FILE.py:CLASS."),
    ],
    at: options.At = None,
    epochs: Annotated[int | None, options.text("The most epochs, or boosting rounds.", "N")] = None,
    max_samples: Annotated[int | None, options.text("Train and validate on at most this many each.", "N")] = None,
    changes: Set = None,
    grid: Annotated[list[str] | None, options.text("Try each value; validation chooses.", "KEY=A,B", "--grid")] = None,
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
    out: Annotated[Path | None, options.text("The run's folder. [default: under data/runs]", "DIR")] = None,
    store: options.Store = None,
    cache: options.Cache = None,
) -> None:
    """Train a model and score its test dates. The same command resumes it."""
    chosen: dict[str, Any] = {"epochs": epochs, "max_samples": max_samples, "jobs": jobs, "scheduler": scheduler}
    chosen |= settings(changes) | ({"grid": grid_values(grid)} if grid else {})
    run = fs.train(model, fs.load(at, store=store, cache=cache), out=out, progress=ProgressBars(), **chosen)
    metrics = dict(run.metrics)
    if grid:
        print_table(list(run.trials), [map(figure, row) for row in run.trials.itertuples(index=False)])
        print()
    print(f"{run.title} on {run.record['version']}, tested from {run.folds()[0][1]['dates']['test'][0]}:\n")
    ours, naive, beats = (metrics.pop(key, None) for key in ("model", "last_price", "beats_last_price"))
    labels = {"score": metrics} | {name: metrics.pop(name) for name in list(metrics) if name.startswith("score_")}
    names = dict.fromkeys(name for own in labels.values() for name in own if "cutoff" not in name)
    rows = [(name, *(figure(own.get(name)) for own in labels.values())) for name in names]
    print_table(("metric", *(labels if len(labels) > 1 else [""])), rows)
    if "cutoff" in metrics:
        from featurestore.evaluation.metrics import cutoff_rows

        header, *halves = cutoff_rows(metrics)
        print("\nThe LLM may remember what followed the dates up to its knowledge cutoff:")
        print_table(header, [map(figure, row) for row in halves])
    if ours:
        print()
        print_table(
            ("error", "model", "last price"), [(name, figure(ours[name]), figure(naive[name])) for name in ours]
        )
        margin = f", by {1 - ours['mape'] / naive['mape']:.2%} of its error" if beats else ""
        print(f"\nBy MAPE, the model {'beats' if beats else 'does not beat'} the last price{margin}.")
    print(
        "\nNext:",
        *(f"  featurestore {name} {shlex.quote(str(run.folder))}" for name in ("predict", "backtest", "report")),
        sep="\n",
    )


@app.command()
def predict(
    run: Run,
    date: Annotated[str, options.text("A date, a month, or a range FIRST:LAST. [default: latest]", "DATE")] = "latest",
    at: Annotated[str | None, options.text("[default: the newest version of the run's dataset]", "NAME")] = None,
    out: Annotated[Path | None, options.text("Write all rows to this Parquet file.", "FILE")] = None,
    as_json: options.Json = False,
    store: options.Store = None,
    cache: options.Cache = None,
) -> None:
    """Score the members of a date or a range of dates, and list those that cannot be scored."""
    opened = fs.Run.open(run)
    found = fs.predict(opened, fs.load(at or opened.dataset, store=store or opened.store, cache=cache), date=date)
    if out:
        if out.suffix != ".parquet":
            raise fs.FeaturestoreError(
                f"The scores are written as Parquet; name the file {out.with_suffix('.parquet')}."
            )
        found.to_parquet(out)
    if as_json:
        print(found.to_json(orient="records", date_format="iso", indent=2))
        return
    scored = found[found.reason == ""].drop(columns=["reason", "date"], errors="ignore")
    print_table(list(scored), [map(figure, row) for row in scored.head(20 if out else None).itertuples(index=False)])
    for reason, symbols in found[found.reason != ""].groupby("reason").symbol:
        print(f"Not scored ({reason}): {', '.join(symbols.unique())}")
    if out:
        shown = "; the first 20 scores are shown" if len(scored) > 20 else ""
        print(f"Wrote {counted(len(found), 'row')} to {out}{shown}.")


@app.command()
def importance(
    run: Run,
    metric: Annotated[str | None, options.text("Such as rank_ic, auc or rmse. [default: by the label]", "NAME")] = None,
    columns: Annotated[bool, typer.Option("--columns", help="Also each column of a window of over 20.")] = False,
    as_json: options.Json = False,
    store: options.Store = None,
    cache: options.Cache = None,
) -> None:
    """Tell what a run loses on its test dates when each input is shuffled."""
    found = fs.importance(run, metric=metric, columns=columns or None, store=store, cache=cache)
    if as_json:
        print(found.to_json(orient="index", indent=2))
    else:
        print_table(("input", *found), [map(figure, row) for row in found.itertuples()])


@app.command()
def backtest(
    run: Annotated[
        Path, typer.Argument(help="A run's folder, or a Parquet or CSV file of symbol, time and score or weight.")
    ],
    strategy: Annotated[
        str | None,
        options.text("deciles, long-only, top-k, topk-dropout, thresholds or weights. [default: deciles]", "NAME"),
    ] = None,
    rebalance: Annotated[
        str | None, options.text("scores, daily, weekly or monthly. [default: scores]", "WHEN")
    ] = None,
    benchmark: Annotated[str | None, options.text("[default: the scored members in equal weights]", "SYMBOL")] = None,
    changes: Set = None,
    out: Annotated[Path | None, options.text("Write the curve, positions and trades here, as Parquet.", "DIR")] = None,
    at: options.At = None,
    as_json: options.Json = False,
    store: options.Store = None,
    cache: options.Cache = None,
) -> None:
    """Trade scores at the next open, with costs and under the market's rules."""
    from featurestore.evaluation.score_files import read_scores

    chosen: dict[str, Any] = {"strategy": strategy, "rebalance": rebalance, "benchmark": benchmark} | settings(changes)
    if run.is_file():
        snapshot = fs.load(at, store=store, cache=cache)
        result = fs.backtest(read_scores(run, snapshot), snapshot, **chosen)
    else:
        opened = fs.Run.open(run)
        result = fs.backtest(
            opened, fs.load(at, store=store, cache=cache) if at else opened.snapshot(store, cache), **chosen
        )
    if out:
        out.mkdir(parents=True, exist_ok=True)
        for name in ("curve", "positions", "trades"):
            getattr(result, name).to_parquet(out / f"{name}.parquet")
    if as_json:
        print_json(result.metrics)
        return
    times, value = result.curve.index, result.curve["value"]
    print(f"{result.settings.strategy}, {times[0]:%Y-%m-%d} to {times[-1]:%Y-%m-%d}")
    print_table(
        ("metric", "strategy", result.settings.benchmark or "equal weights"),
        [(name, figure(ours), figure(result.benchmark.get(name))) for name, ours in result.metrics.items()],
    )
    print("\nTurnover is a year's purchases plus sales, in multiples of the net value.")
    if result.left_out:
        print(f"Left out {counted(result.left_out, 'score')} of symbols that were not members, or were halted.")
    if value.iloc[-1] == 0:
        print(f"The account was wiped out on {value.idxmin():%Y-%m-%d}.")


@app.command()
def compare(
    runs: Annotated[list[Path], typer.Argument(help="Runs' folders; the first is the baseline.")],
    changes: Set = None,
    as_json: options.Json = False,
    store: options.Store = None,
    cache: options.Cache = None,
) -> None:
    """Set runs side by side, and test them against the first. --set changes the backtest."""
    found = fs.compare(runs, store=store, cache=cache, **settings(changes))
    if as_json:
        print(found.to_json(orient="index", indent=2))
        return
    print(*(f"{number}: {title}" for number, title in enumerate(found.index, 1)), "", sep="\n")
    print_table(
        ("", *map(str, range(1, len(found) + 1))), [(name, *map(figure, values)) for name, values in found.items()]
    )


@app.command()
def study(
    protocol: Annotated[
        str,
        typer.Argument(
            help="A TOML file, or qlib, modalities, stocknet, survivorship, or a paper's name, such as cirgnn."
        ),
    ],
    at: options.At = None,
    full: Annotated[bool, typer.Option("--full", help="Use the study's full budget, not its quick one.")] = False,
    repeats: Annotated[int | None, options.text("How many seeds.", "N")] = None,
    arms: Annotated[list[str] | None, options.text("Run only this arm; repeat it for more.", "NAME", "--arm")] = None,
    changes: Set = None,
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
    as_json: options.Json = False,
    store: options.Store = None,
    cache: options.Cache = None,
) -> None:
    """Train each arm of a study over several seeds, beside the naive forecast. The same command resumes it."""
    found = fs.study(
        protocol,
        fs.load(at, store=store, cache=cache),
        full=full,
        repeats=repeats,
        arms=arms,
        jobs=jobs,
        scheduler=scheduler,
        progress=ProgressBars(),
        **settings(changes),
    )
    if as_json:
        print(found.to_json(orient="index", indent=2))
    else:
        print_table(*with_spreads(found))
