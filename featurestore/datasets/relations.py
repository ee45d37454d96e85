"""Relations between symbols, fitted on the past alone. Each array follows the order of `symbols`, as panels do."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from featurestore.datasets.index import BarIndex
from featurestore.errors import FeaturestoreError
from featurestore.numeric.arrays import Array, lagged
from featurestore.numeric.point_in_time import latest_known

YEAR = 252


@dataclass(frozen=True)
class Relations:
    """Graphs between symbols, fitted on the bars that were known by the UTC time `until`.

    Examples
    --------
    >>> train.relations.correlation(top=10).shape
    (500, 500)
    """

    index: BarIndex
    until: np.datetime64

    @property
    def symbols(self) -> list[str]:
        """The symbols along the first axis of every array."""
        return self.index.symbols

    def sectors(self) -> Array:
        """Make the incidence matrix of the sector hypergraph.

        Returns
        -------
        ndarray of shape (symbols, sectors)
            1 where a symbol is in a sector. A symbol with no sector has only zeros.
        """
        sectors = self.index.membership[1]
        if not sectors:
            raise FeaturestoreError(f"{self.index.manifest.ref} has no sectors; build it with --sectors FILE.")
        return pd.get_dummies(pd.Series(self.symbols).map(sectors)).to_numpy(np.float32)

    def correlation(self, bars: int = YEAR, top: int | None = None) -> Array:
        """Correlate the members' log returns.

        Parameters
        ----------
        bars : int
            How many of the latest bars to use.
        top : int, optional
            Keep only this many of each row's strongest correlations.

        Returns
        -------
        ndarray of shape (symbols, symbols)
            The diagonal is zero, and so are the rows of symbols with too few returns.
        """
        known, returns = self._returns(bars)
        graph = np.zeros((len(known), len(known)), np.float32)
        graph[np.ix_(known, known)] = _correlations(returns, returns)
        np.fill_diagonal(graph, 0)
        if top is not None:
            np.put_along_axis(graph, np.argsort(-np.abs(graph), axis=1, kind="stable")[:, top:], 0, axis=1)
        return graph

    def lead_lag(self, bars: int = YEAR, clusters: int = 11, lags: int = 5, seed: int = 0) -> Array:
        """Cluster the members that lead and lag alike, by the method of Bennett, Cucuringu and Reinert.

        Parameters
        ----------
        bars : int
            How many of the latest bars to use.
        clusters : int
            How many clusters to make.
        lags : int
            The longest lag, in bars.
        seed : int
            The seed of the k-means step.

        Returns
        -------
        ndarray of shape (symbols, clusters)
            1 where a symbol is in a cluster.
        """
        from sklearn.cluster import KMeans

        known, returns = self._returns(bars)
        leads = sum(np.abs(_correlations(returns[:-lag], returns[lag:])) for lag in range(1, lags + 1))
        assert isinstance(leads, np.ndarray)
        flow = np.sign(leads - leads.T) * np.maximum(leads, leads.T) / np.maximum(leads + leads.T, 1e-12)
        weight = np.maximum(np.abs(flow).sum(axis=1), 1e-12) ** -0.5
        values, vectors = np.linalg.eigh(1j * weight[:, None] * flow * weight)
        top = vectors[:, np.argsort(-np.abs(values), kind="stable")[: max(2, (clusters - 1) // 2 * 2)]]
        count = min(clusters, len(flow))
        labels = KMeans(count, n_init=4, random_state=seed).fit_predict((top @ top.conj().T).real)
        incidence = np.zeros((len(known), count), np.float32)
        incidence[np.flatnonzero(known), labels] = 1
        return incidence

    def weights(self, incidence: Array, market_value: str | None = None) -> Array:
        """Weigh the edges of a hypergraph by their members' market value.

        Parameters
        ----------
        incidence : ndarray of shape (symbols, edges)
            The result of `sectors` or `lead_lag`.
        market_value : str, optional
            A stored column, read at each calendar's last bar. Without it, the edges weigh the same.

        Returns
        -------
        ndarray of shape (edges,)
            Shares that sum to 1.
        """
        totals = np.ones(incidence.shape[1])
        if market_value:
            index = self.index
            values = index.matrix([index.manifest.find(market_value, "number")])[:, 0]
            last = np.array([latest_known(grid, np.array([self.until]))[0] for grid in index.grids])
            newest = index.step == last[index.calendar_number][index.symbol]
            rows = np.flatnonzero(newest & (index.time <= self.until) & index.member & ~np.isnan(values))
            totals = values[rows].astype(float) @ incidence[index.symbol[rows]]
        return (totals / max(totals.sum(), 1e-12)).astype(np.float32)

    def _returns(self, bars: int) -> tuple[Array, Array]:
        """Which symbols are members with returns for most of the last `bars`, and those returns [bars, known]."""
        index = self.index
        change = np.where(index.age > 0, np.log(index.adjusted("close") / lagged(index.adjusted("close"))), np.nan)
        past = index.time <= self.until
        last = int(index.period[past].max())
        first = max(last - bars, int(index.period.min())) + 1
        rows = np.flatnonzero(past & (index.period >= first))
        panel = np.full((last - first + 1, len(self.symbols)), np.nan)
        panel[index.period[rows] - first, index.symbol[rows]] = change[rows]
        known = np.isin(np.arange(len(self.symbols)), index.symbol[rows[index.member[rows]]])
        known &= (~np.isnan(panel)).sum(axis=0) >= max(0.6 * len(panel), 10)
        if known.sum() < 2:
            raise FeaturestoreError("Relations need two members with at least 10 returns; lengthen the training part.")
        return known, panel[:, known]


def _correlations(left: Array, right: Array) -> Array:
    """Of each column of `left` with each of `right`. A missing return counts as an average one."""
    centred = [np.nan_to_num(side - np.nanmean(side, axis=0)) for side in (left, right)]
    a, b = (side / np.maximum(np.linalg.norm(side, axis=0), 1e-12) for side in centred)
    return a.T @ b
