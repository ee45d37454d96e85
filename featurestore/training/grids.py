"""Choosing among settings by the validation part alone."""

import math
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from featurestore.datasets.samples import reusing_inputs
from featurestore.errors import FeaturestoreError
from featurestore.evaluation.records import Run, write_json
from featurestore.evaluation.statistics import number
from featurestore.locations import Location, absolute
from featurestore.progress import Progress
from featurestore.snapshot import Snapshot
from featurestore.training.general import to_data
from featurestore.training.plans import RunPlan, fit_side_by_side
from featurestore.training.scoring import mean_forecast, verified_ensemble
from featurestore.training.validation import as_loss, default_metric, require_metric, scorer

MOST_TRIALS = 1000
# With other dates, one trial's validation part could be another's test. With other labels, figures do not compare.
FIXED = ("start", "end", "valid", "test", "walk", "horizon", "label", "entry", "dead_zone")


@reusing_inputs()
def search_grid(
    model: Any,
    snapshot: Snapshot,
    settings: dict[str, Any],
    grid: Mapping[str, Sequence[Any]],
    metric: str | None,
    out: Location,
    jobs: int,
    scheduler: str | None,
    progress: Progress,
) -> Run:
    """Train a run for each combination, and return the best. `train` describes the arguments.

    Only the first fold's validation part is read, since in a walk forward the later ones hold earlier test dates. The
    runs lie side by side, which is where `compare` counts the trials of a deflated Sharpe ratio.
    """
    combinations = _combinations(grid, settings)
    plans = [RunPlan.of(model, snapshot, settings | changes) for changes in combinations]
    if out:
        plans = [replace(plan, folder=absolute(out).with_name(plan.folder.name)) for plan in plans]
    if metric:
        require_metric(metric, plans[0].model.label())
    fit_side_by_side(plans, jobs, scheduler, progress)
    trials: list[dict[str, Any]] = []
    for plan, changes in zip(plans, combinations, strict=True):
        progress.say(f"trial {len(trials) + 1} of {len(plans)}")
        place, fold = plan.finish(progress).folds()[0]
        valid = plan.model.dataset(snapshot).with_scalers(fold["scalers"]).between(*fold["dates"]["valid"][:2])
        metric = metric or default_metric(valid)
        value = scorer(metric, valid)(mean_forecast(plan.model, valid, verified_ensemble(plan.model, place, fold)))
        trials.append({**to_data(changes), f"valid_{metric}": number(value), "run": plan.folder.name})
    values = np.array([trial[f"valid_{metric}"] for trial in trials], float)
    best = plans[int(np.argmin([as_loss(str(metric), value) for value in values]))]
    chosen = replace(best, folder=absolute(out)) if out else best
    if not chosen.folder.exists():
        shutil.copytree(best.folder, chosen.folder)
    run = chosen.finish(progress)
    write_json(run.folder / "trials.json", [trial | {"chosen": trial["run"] == best.folder.name} for trial in trials])
    return run


def _combinations(grid: Mapping[str, Sequence[Any]], settings: Mapping[str, Any]) -> list[dict[str, Any]]:
    lists = isinstance(grid, Mapping) and all(isinstance(values, list | tuple | range) for values in grid.values())
    if not lists or not grid or not all(grid.values()):
        raise FeaturestoreError(f"A grid lists values for some settings, like {{'lr': [0.01, 0.1]}}; got {grid!r}.")
    for name in grid:
        if name in FIXED:
            raise FeaturestoreError(f"A grid cannot vary {name}, since its runs must share their dates and label.")
        if settings.get(name) is not None:
            raise FeaturestoreError(f"{name} is both a setting and in the grid; give it once.")
    if (count := math.prod(map(len, grid.values()))) > MOST_TRIALS:
        raise FeaturestoreError(f"This grid has {count:,} combinations; give at most {MOST_TRIALS:,}.")
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
