"""`factors`: testing many factors at once.

1. Find the factors (sources.py), and lay out the members and their returns once (universe.py).
2. Compute a batch of factors, and test one on each thread (tester.py): neutralise it (controls.py), measure it at
   every time (measures.py) and average that (figures.py). Only those small results are kept.
3. Rank the factors, adjust their significance for how many were tried, and cluster them (tables.py).
"""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from featurestore.progress import SILENT, Progress
from featurestore.reports.page import require_html
from featurestore.research.controls import as_list
from featurestore.research.figures import SERIES, Columns
from featurestore.research.results import FactorScreen
from featurestore.research.settings import Screening
from featurestore.research.sources import batches, read_factors
from featurestore.research.tables import assemble
from featurestore.research.tester import prepare
from featurestore.research.universe import Universe
from featurestore.snapshot import Snapshot, opened

THREADS = min(os.cpu_count() or 1, 4)  # Each needs about 50 bytes a bar.


def factors(
    formulas_or_columns: Any,
    snapshot: Snapshot | str,
    horizons: Sequence[int] | int = (1, 5, 21),
    *,
    quantiles: int = 5,
    cost: float = 0.0005,
    holdout: Any = None,
    start: Any = None,
    end: Any = None,
    neutralize: Any = None,
    given: Any = None,
    dialect: str | None = None,
    out: str | Path | None = None,
    progress: Progress = SILENT,
) -> FactorScreen:
    """Test which factors predict returns, among each date's members.

    Parameters
    ----------
    formulas_or_columns : str, Path, DataFrame, Run, or a list or dict of them
        Formulas; stored columns; patterns such as `alpha158.*`; a `.txt` or `.toml` file of formulas; a run; or a
        table or file of symbol, time and scores. A dict gives them names.
    snapshot : Snapshot or str
        The version.
    horizons : sequence of int, default (1, 5, 21)
        The bars over which returns are measured.
    quantiles : int, default 5
        How many groups each date's members are sorted into.
    cost : float, default 0.0005
        The share of the value traded that a purchase or a sale costs.
    holdout : date, optional
        Rank the factors on returns that ended before this date, and report the later dates apart.
    start, end : date, optional
        The first and the last date to score.
    neutralize : str or list, optional
        Test each factor's residual after a regression, within each date, on "sector", "size", columns or formulas.
    given : optional
        Factors that you already use, in any of the forms above. The summary then has what each factor adds to them.
    dialect : {"alpha101"}, optional
        The spelling of the formulas.
    out : str or Path, optional
        Also write the tear sheet to this HTML file.
    progress : Progress, optional
        Is told of each finished batch of factors.

    Returns
    -------
    FactorScreen
        Its `summary` is a DataFrame indexed by factor and horizon.

    Examples
    --------
    >>> screen = fs.factors({"reversal": "ref(close, 5) / close", "rsi": "rsi_14"}, snap, neutralize="sector")
    >>> screen.summary.loc[("reversal", 5), "rank_ic"]
    """
    chosen = {
        "horizons": horizons,
        "quantiles": quantiles,
        "cost": cost,
        "holdout": holdout,
        "start": start,
        "end": end,
    }
    settings, version = Screening.of(chosen), opened(snapshot)
    if out is not None:
        require_html(Path(out))
    found = read_factors(formulas_or_columns, version)
    values = batches(found, version, dialect)
    tester = prepare(version, found, settings, neutralize, given, dialect)
    results: list[dict[str, Columns]] = []
    series = np.empty((len(SERIES), len(found), len(settings.horizons), len(tester.universe.times)), np.float32)
    compared = np.empty((len(found), len(tester.compared_cells)), np.float16)
    with progress.stage("factors", len(found)) as advance, ThreadPoolExecutor(THREADS) as pool:
        for batch in values:
            for result in pool.map(tester.test, batch):
                series[:, len(results)] = list(result.pop("series").values())
                compared[len(results)] = result.pop("compared")["ranks"]
                results.append(result)
            advance(len(batch))
            del batch  # Its memory is needed for the next one.
    notes = _notes(version, tester.universe, settings, neutralize)
    screen = assemble(found, results, series, compared, tester.universe, tester.later, settings.quantiles, notes)
    if out is not None:
        screen.to_html(out)
    return screen


def _notes(version: Snapshot, universe: Universe, settings: Screening, neutralize: Any) -> list[str]:
    members = f"{len(universe.rows) / len(universe.times):,.0f} members on average"
    notes = [f"{version.manifest.ref}, {universe.dates[0]} to {universe.dates[-1]}, with {members}."]
    if settings.holdout:
        notes.append(f"Ranked on returns that ended before {settings.holdout}; the later dates are shown apart.")
    if as_list(neutralize):
        items = as_list(neutralize)
        notes.append(f"Neutralised on {', '.join(item if isinstance(item, str) else 'a table' for item in items)}.")
    notes.append(f"The net spread enters at the next open, in the rank IC's direction, at {settings.cost:.2%} a trade.")
    return [*notes, *version.manifest.caveats]
