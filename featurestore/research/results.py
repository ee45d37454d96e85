"""The result of a screen of factors."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from featurestore.research import tear_sheet


@dataclass(frozen=True, repr=False)
class FactorScreen:
    """What `featurestore.factors` found. In a notebook it shows itself.

    The factors are in order of their largest `abs(rank_ic_t)`. With a holdout, every table but `holdout` and `series`
    uses only the earlier dates.

    Attributes
    ----------
    summary : DataFrame
        Indexed by factor and horizon. The manual's page on factors describes each column.
    holdout : DataFrame or None
        The same figures on the dates from the holdout on.
    series : DataFrame
        Each time's ICs, spread and turnover. The columns are (figure, factor, horizon), so that
        `series["rank_ic"]["momentum"]` has a column for each horizon.
    quantiles : DataFrame
        Mean returns, turnover and size, indexed by factor, horizon and quantile. Quantile 1 has the lowest values.
    decay : DataFrame
        The rank IC with the return of the single bar that is `lag` bars ahead, indexed by factor and lag.
    by_year, by_sector : DataFrame
        ICs, indexed by factor, horizon and year or sector. Those of a sector are correlations within it.
    correlations : DataFrame
        The correlation of each pair of factors' cross-sectional ranks.
    definitions : Series
        Each factor's formula or definition.
    notes : list of str
        What was tested, and the dataset's caveats.

    Examples
    --------
    >>> screen = fs.factors("alpha158.*", snap, holdout="2020-01-01")
    >>> screen.summary.query("significant").groupby("cluster").head(1)
    >>> screen.to_html("alpha158.html")
    """

    summary: pd.DataFrame
    holdout: pd.DataFrame | None
    series: pd.DataFrame
    quantiles: pd.DataFrame
    decay: pd.DataFrame
    by_year: pd.DataFrame
    by_sector: pd.DataFrame
    correlations: pd.DataFrame
    definitions: pd.Series
    notes: list[str] = field(default_factory=list)
    holdout_time: pd.Timestamp | None = None

    @property
    def clusters(self) -> pd.Series:
        """Each factor's cluster. Factors of one cluster say the same thing, and the first of them says it best."""
        return self.summary["cluster"].groupby("factor", sort=False).first()

    def verdict(self) -> str:
        """Return one sentence that counts the discoveries, and one that names the factors which read the future."""
        return tear_sheet.verdict(self)

    def to_html(self, out: str | Path) -> Path:
        """Write the tear sheet: one page that needs no other file, with a sortable table and each factor's charts."""
        return tear_sheet.write(self, Path(out))

    def __repr__(self) -> str:
        return f"{self.verdict()}\n{self.summary[tear_sheet.shown_columns(self)]!r}"

    def _repr_html_(self) -> str:
        return tear_sheet.fragment(self)
