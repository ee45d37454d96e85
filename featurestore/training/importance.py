"""`importance`: how much a trained model loses when one of its inputs is shuffled."""

from copy import copy
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from featurestore.datasets.dataset import Dataset
from featurestore.datasets.readers import Batch, Reader, WindowReader
from featurestore.datasets.scalers import Scaler
from featurestore.errors import FeaturestoreError
from featurestore.evaluation.records import Run
from featurestore.locations import Location
from featurestore.numeric.arrays import Array
from featurestore.training.prediction import restore_model
from featurestore.training.scoring import mean_forecast, verified_ensemble
from featurestore.training.validation import as_loss, default_metric, scorer

MOST_COLUMNS = 20


@dataclass
class _Shuffled(Reader):
    """Reads an input, or one `column` of a window, from the row `donor[row]` in place of each row."""

    reader: Reader
    donor: Array
    column: int | None

    def read(self, name: str, rows: Array, scaler: Scaler | None) -> Batch:
        own, other = self.reader.read(name, rows, scaler), self.reader.read(name, self.donor[rows], scaler)
        # A window's own mean and deviation stay, because they turn the output back into the sample's price.
        for key in own.keys() - {f"{name}_mean", f"{name}_std"}:
            if self.column is None:
                own[key] = other[key]
            else:
                own[key][..., self.column] = other[key][..., self.column]
        return own


def importance(
    run: Run | Location,
    *,
    metric: str | None = None,
    columns: bool | None = None,
    max_samples: int = 20_000,
    repeats: int = 3,
    seed: int = 0,
    model: type | None = None,
    store: Location = None,
    cache: Location = None,
) -> pd.DataFrame:
    """Shuffle each input in turn on the last fold's test dates, and measure how much worse the forecasts get.

    Samples swap inputs with others of the same date, or of any date if the dates hold fewer than three symbols. So a
    value that is the same for all of a date's symbols loses nothing, and redundant inputs each lose little.

    Parameters
    ----------
    run : Run, str or Path
        The run, or its folder.
    metric : str, optional
        A metric as `stop_on` takes it. By default AUC for a classifier, else the rank IC, or RMSE for a lone symbol.
    columns : bool, optional
        Also shuffle each column of a window alone. By default, for windows of up to 20 columns.
    max_samples : int
        Use about this many samples, as whole dates drawn at random.
    repeats, seed : int
        How many shuffles to average, and their seed.
    model : type, optional
        The class that was trained, if it came from a notebook and this process does not have it.
    store, cache : str or Path, optional
        Where the run's version is, if it has moved.

    Returns
    -------
    DataFrame
        A row for each input, and for each column as `INPUT.COLUMN`, with the largest loss first. The columns are
        `metric`, its value `intact` and `shuffled`, what is `lost` (positive if worse), and its `spread` over repeats.

    Examples
    --------
    >>> fs.importance("runs/first").index[0]
    'x'
    """
    if min(max_samples, repeats) < 1:
        raise FeaturestoreError("max_samples and repeats must be at least 1.")
    run, rng = Run.open(run), np.random.default_rng(seed)
    trained, (place, fold) = restore_model(run, model), run.folds()[-1]
    fits = verified_ensemble(trained, place, fold)
    test = trained.dataset(run.snapshot(store, cache)).with_scalers(fold["scalers"]).between(*fold["dates"]["test"][:2])
    dates = np.unique(moment := test.index.moment[test.rows])
    test = test.only(
        test.rows[np.isin(moment, rng.permutation(dates)[: max(2, len(dates) * max_samples // len(test))])]
    )
    metric = metric or default_metric(test)
    measure = scorer(metric, test)
    intact, donors = measure(mean_forecast(trained, test, fits)), [_donors(test, rng) for _ in range(repeats)]
    found = {}
    for name in trained.input_names():
        reader, parts = test.loaded.readers[name], dict[str, int | None]({name: None})
        if isinstance(reader, WindowReader) and len(reader.columns) > 1:
            wanted = len(reader.columns) <= MOST_COLUMNS if columns is None else columns
            parts |= {f"{name}.{column}": at for at, column in enumerate(reader.columns) if wanted}
        for title, column in parts.items():
            variants = (_with_reader(test, name, _Shuffled(reader, donor, column)) for donor in donors)
            values = pd.Series([measure(mean_forecast(trained, variant, fits)) for variant in variants])
            lost = as_loss(metric, values.mean()) - as_loss(metric, intact) if np.isfinite(intact) else np.nan
            found[title] = {
                "metric": metric,
                "intact": intact,
                "shuffled": values.mean(),
                "lost": lost,
                "spread": values.std(),
            }
    return pd.DataFrame.from_dict(found, orient="index").sort_values("lost", ascending=False).rename_axis("input")


def _donors(samples: Dataset, rng: np.random.Generator) -> Array:
    """For each row of the version, the row whose input it takes."""
    rows = samples.ordered
    moment = samples.index.moment[rows]
    groups = moment if len(rows) >= 3 * len(np.unique(moment)) else np.zeros(len(rows))
    donor = np.arange(len(samples.index))
    donor[rows] = rows[np.lexsort([rng.random(len(rows)), groups])]
    return donor


def _with_reader(samples: Dataset, name: str, reader: Reader) -> Dataset:
    loaded = copy(samples.loaded)
    vars(loaded).update(vars(samples.loaded), readers=samples.loaded.readers | {name: reader})
    return replace(samples, loaded=loaded)
