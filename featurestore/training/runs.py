"""`train`: from a model and a version of a dataset to a run's folder."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from featurestore.errors import FeaturestoreError
from featurestore.evaluation.records import Run
from featurestore.locations import Location
from featurestore.progress import SILENT, Progress
from featurestore.snapshot import Snapshot
from featurestore.training.grids import search_grid
from featurestore.training.plans import RunPlan, fit_side_by_side


def train(
    model: Any,
    snapshot: Snapshot,
    *,
    horizon: int | Sequence[int] | None = None,
    start: str | None = None,
    end: str | None = None,
    valid: float | int | str | None = None,
    test: float | str | None = None,
    walk: int | str | None = None,
    train_length: int | str | None = None,
    embargo: int | None = None,
    max_samples: int | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    epochs: int | None = None,
    patience: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    weight_decay: float | None = None,
    clip: float | None = None,
    device: Literal["auto", "cpu", "cuda", "mps"] | None = None,
    mixed_precision: bool | None = None,
    stop_on: str | None = None,
    grid: Mapping[str, Sequence[Any]] | None = None,
    choose_on: str | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    out: Location = None,
    progress: Progress = SILENT,
    **model_settings: Any,
) -> Run:
    """Train a model and score its test dates. The same call again resumes the run, or finds it done.

    A setting that is left out has the model's own default, and one that the model would ignore is refused.

    Parameters
    ----------
    model : str, type or estimator
        A built-in model's name, `FILE.py:CLASS`, the class of a torch module or of a `Model`, or a scikit-learn
        estimator.
    snapshot : Snapshot
        The version to train on. `gc` keeps it for as long as the run exists.
    horizon : int or sequence of int, optional
        How many bars ahead the label looks. LightGBM, estimators and your own networks take several.
    start, end : str, optional
        The first and last dates to use.
    valid, test : float or str, optional
        The share of the dates in each part, or its first date.
    walk, train_length : int or str, optional
        Walk forward in tests of the length `walk`, such as "6mo", each trained on `train_length` or on all the past.
    embargo : int, optional
        How many bars to leave between a label's end and the next part.
    max_samples : int, optional
        Train and validate on at most this many samples each.
    seed, seeds : int, optional
        The random seed, and how many fits are averaged.
    epochs, patience, lr : optional
        For networks and trees: the most epochs or rounds, how many may pass with no gain, and the learning rate.
    batch_size, weight_decay, clip, device, mixed_precision : optional
        For networks; see `featurestore.plugin.NeuralSettings`.
    stop_on : str, optional
        For networks and trees: the validation metric that stops training, such as "rank_ic". By default, the loss.
    grid : mapping of str to sequence, optional
        Values to try for some settings. Each combination is a run, and the best on the validation part is returned.
    choose_on : str, optional
        The metric that a grid is judged by. By default AUC for a classifier, else the rank IC, or RMSE for one symbol.
    jobs : int
        How many processes make fits side by side: the seeds, the folds, and a grid's runs.
    scheduler : str, optional
        The address of a Dask cluster that makes the fits.
    out : str or Path, optional
        The run's folder. By default, one under `FEATURESTORE_RUNS` or `data/runs` that is named for a hash of the
        data, the settings, the code and the libraries.
    progress : Progress
        Where to report progress.
    **model_settings
        Settings that only this model has, such as `ablation`, a class's arguments or LightGBM's parameters. For
        `columns`, `inputs`, `label`, `entry`, `dead_zone` and `weight`, see `featurestore.plugin.GeneralSettings`.

    Returns
    -------
    Run

    Examples
    --------
    >>> run = fs.train("lightgbm", fs.load("demo"), horizon=5, columns="indicators.*")
    >>> list(run.predictions)
    ['symbol', 'time', 'score', 'fold']
    """
    settings: dict[str, Any] = {"horizon": horizon, "start": start, "end": end, "valid": valid, "test": test}
    settings |= {"walk": walk, "train_length": train_length, "embargo": embargo, "max_samples": max_samples}
    settings |= {"seed": seed, "seeds": seeds, "epochs": epochs, "patience": patience, "stop_on": stop_on}
    settings |= {"batch_size": batch_size, "lr": lr, "weight_decay": weight_decay, "clip": clip, "device": device}
    settings |= {"mixed_precision": mixed_precision, **model_settings}
    if not isinstance(snapshot, Snapshot):
        raise FeaturestoreError('The second argument is a version, as in fs.train("lightgbm", fs.load("NAME")).')
    if grid is not None:
        return search_grid(model, snapshot, settings, grid, choose_on, out, jobs, scheduler, progress)
    if choose_on:
        raise FeaturestoreError("choose_on judges a grid; give a grid too, or give stop_on for early stopping.")
    plan = RunPlan.of(model, snapshot, settings, out)
    fit_side_by_side([plan], jobs, scheduler, progress)
    return plan.finish(progress)
