"""`predict`: scoring the members of some dates with a trained run."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from featurestore.datasets.index import BarIndex
from featurestore.datasets.splits import as_day
from featurestore.errors import FeaturestoreError
from featurestore.evaluation.records import Run
from featurestore.locations import Location
from featurestore.numeric.arrays import Array
from featurestore.snapshot import Snapshot, load
from featurestore.training.definitions import require_same_inputs
from featurestore.training.model import EnsembleFit, Model
from featurestore.training.registry import recorded_model
from featurestore.training.scoring import score_samples, verified_ensemble

PERIOD = r"\d{4}(?:-\d\d(?:-\d\d)?|\d{4})?"
RANGE = re.compile(rf"({PERIOD})?\s*(?:\.\.\.?|:|/|,|\s(?:to|-)\s|\s)\s*({PERIOD})?")
FIRST_DAY, LAST_DAY = np.datetime64("1800-01-01"), np.datetime64("2200-01-01")


def predict(
    run: Run | Location,
    snapshot: Snapshot | None = None,
    *,
    date: object = "latest",
    model: type | None = None,
    store: Location = None,
    cache: Location = None,
) -> pd.DataFrame:
    """Score the members of a date, or of each date in a range, with the last fold that was fitted before it.

    It refuses if the model's code, or the definition of a column that the model reads, has changed since training.

    Parameters
    ----------
    run : Run, str or Path
        The run, or its folder.
    snapshot : Snapshot, optional
        The data to score. By default, the newest version of the run's dataset.
    date : optional
        "latest", a date, a month such as "2024-03", or a year. A range, with both ends included, is a pair of those
        or text such as "2024-01-02:2024-03-28"; an end that is left out reaches as far as the run can score. A
        DatetimeIndex, or a list that is no pair, gives just those dates.
    model : type, optional
        The class that was trained, if it came from a notebook and this process does not have it.
    store, cache : str or Path, optional
        Where to find the dataset if no `snapshot` is given. By default, as `Run.store` says.

    Returns
    -------
    DataFrame
        `symbol`, `time`, `score`, perhaps `forecast`, and `reason`, with the highest score first. A member that could
        not be scored has a null score and says why in `reason`. A range adds the column `date`, and is ordered by it.

    Examples
    --------
    >>> fs.predict("runs/first", date=("2024-03-01", "2024-03-28")).date.nunique()
    20
    """
    run = Run.open(run)
    if snapshot is None:
        snapshot = load(run.dataset, store=store or run.store, cache=cache)
    elif not isinstance(snapshot, Snapshot):
        raise FeaturestoreError(
            'The second argument of predict is a version, such as fs.load("NAME"); dates are `date=`.'
        )
    trained, index, folds = restore_model(run, model), snapshot.index, run.folds()
    starts = np.array([fold["dates"]["test"][0] for _, fold in folds], "M8[D]")
    if isinstance(date, str) and date == "latest":
        # Markets with different calendars have different latest dates. They are listed together, under the last.
        rows, is_range = index.newest(), False
        days = (index.date[rows] if len(rows) else index.date).max(keepdims=True)
    else:
        days, is_range = _chosen_days(date, index, starts[0])
        rows = np.flatnonzero(np.isin(index.date, days))
    members = _members(index, days)
    if days[0] < starts[0]:
        raise FeaturestoreError(
            f"This run was fitted on data from {days[0]} or later; choose a date from {starts[0]} on."
        )
    dataset = trained.dataset(snapshot)
    require_same_inputs(run, trained, dataset)

    def listed_day(rows: Array) -> Array:
        return days[days.searchsorted(index.date[rows])]

    frames, ready = [], rows[dataset.loaded.ready[rows]]
    fold_of_row = starts.searchsorted(listed_day(ready), side="right") - 1
    for number in np.unique(starts.searchsorted(days, side="right") - 1):
        place, fold = folds[number]
        samples = dataset.with_scalers(fold["scalers"]).latest().only(ready[fold_of_row == number])
        scores = score_samples(trained, samples, verified_ensemble(trained, place, fold))
        frames.append(scores.assign(date=listed_day(samples.ordered)))
    found = members.merge(pd.concat(frames), how="outer", on=["symbol", "date"])
    bars = pd.MultiIndex.from_arrays([index.names[index.symbol[rows]], listed_day(rows)])
    problems = [~pd.MultiIndex.from_frame(found[["symbol", "date"]]).isin(bars), found.time.isna(), found.score.isna()]
    found["reason"] = np.select(problems, ["no bar", "incomplete inputs", "not in the training data"], "")
    found = found.sort_values(["date", "score", "symbol"], ascending=[True, False, True], ignore_index=True)
    return found if is_range else found.drop(columns="date")


def restore_model(run: Run, given: type | None = None) -> Model:
    """The model that a run trained, with its settings. `given` is its class, if that is in no file."""
    kind = recorded_model(run.record, given)
    settings = run.record["settings"].copy()
    if settings.get("device") != "cpu":  # A run from a GPU must also score on a machine that has none.
        settings["device"] = "auto"
    if "code_hash" not in run.record:
        # Release 0.1.0 fitted a user's network by MSE, whatever its label, and ESTIMATE's clusters only once.
        settings = {"recluster": 0} | settings | {"loss": "mse"}
    return kind(kind.parse_settings({name: settings[name] for name in settings.keys() & kind.Settings.model_fields}))


def last_ensemble(run: Run) -> list[EnsembleFit]:
    """The fits of a run's last fold."""
    return verified_ensemble(restore_model(run), *run.folds()[-1])


def _chosen_days(date: object, index: BarIndex, first_scored: np.datetime64) -> tuple[Array, bool]:
    """The dates with bars that `date` names, in order, and whether it was written as more than one day."""
    traded = np.sort(pd.unique(index.date.view(np.int64))).view("M8[D]")
    if isinstance(date, slice):
        date = (date.start, date.stop)
    elif isinstance(date, str) and (match := RANGE.fullmatch(date.strip())) and not re.fullmatch(r"\d+/\d+", date):
        date = match.groups()
    if isinstance(date, tuple | list) and len(date) == 2:
        first = _period(date[0])[0] if date[0] else first_scored
        last = LAST_DAY if date[1] in (None, "", "latest") else _period(date[1])[1]
        days, is_range = traded[(traded >= first) & (traded <= last)], True
    elif isinstance(date, Iterable) and not isinstance(date, str):
        listed = np.array([_period(day)[0] for day in date], "M8[D]")
        first, last = (listed.min(), listed.max()) if len(listed) else (FIRST_DAY, FIRST_DAY)
        days, is_range = np.intersect1d(traded, listed), True
    else:
        first, last = _period(date)
        days, is_range = traded[(traded >= first) & (traded <= last)], bool(first != last)
    if first > last:
        raise FeaturestoreError(f"The range of dates starts on {first}, after its end on {last}; swap them.")
    if not len(days):
        when = f"on {first}" if first == last else "on those dates"
        nearest = traded[np.abs(traded - first).argmin()]
        raise FeaturestoreError(f"{index.manifest.ref} has no bars {when}; the nearest are on {nearest}.")
    return days, is_range


def _period(value: object) -> tuple[np.datetime64, np.datetime64]:
    """The first and last day of a date, a month or a year."""
    text = str(value).strip()
    if re.fullmatch(r"\d{4}(-?Q[1-4]|[-/](0?[1-9]|1[0-2]))?", text):
        period = pd.Period(text)
        return as_day(period.start_time), as_day(period.end_time.date())
    if len(re.findall(r"(?:19|20)\d\d[-/.]?\d\d[-/.]?\d\d", text)) > 1:  # pandas would read the second as a time.
        raise FeaturestoreError(f"{text!r} is no date or range; write a range as 2020-01-02:2020-03-31.")
    return as_day(value), as_day(value)


def _members(index: BarIndex, days: Array) -> pd.DataFrame:
    """A row of `symbol` and `date` for each member on each of some dates."""
    spans = [(symbol, days[(days >= start) & (days < end)]) for symbol, start, end in index.membership[0]]
    symbols = np.repeat([symbol for symbol, _ in spans], [len(inside) for _, inside in spans])
    if not len(symbols):
        raise FeaturestoreError(
            f"{index.manifest.ref} has no members on {days[0]}; give --date, or build with newer --members."
        )
    rows = pd.DataFrame({"symbol": symbols, "date": np.concatenate([inside for _, inside in spans])})
    return rows.drop_duplicates()
