"""`ranker`: the recommended model for ranking a date's members from their bars alone.

Its features and settings were chosen on the CSI 300 from 2010 to 2016; docs/ranker.md gives the trials.
"""

from typing import Any

from featurestore import Window
from featurestore.plugin import Entry, Horizons, Input

from .boosted import Boosted, TreeSettings

COLUMNS = ["alpha158.*", "ranker.*"]


class RankerSettings(TreeSettings):
    horizon: Horizons = 1
    entry: Entry = "next_open"
    seeds: int = 2
    epochs: int = 1000
    patience: int = 100
    stop_on: str = "rank_ic"
    lr: float = 0.03
    sampling: float = 0.7


class Ranker(Boosted):
    """Small, slow trees that learn the return's rank from each feature's value and from its rank within the date.

    The rank says how a stock differs from its peers. The value also shows the state of the whole market, on which the
    payoff of that difference depends.
    """

    name = recipe = "ranker"
    Settings = RankerSettings

    def default_inputs(self) -> dict[str, Input]:
        return self.column_inputs(COLUMNS)

    def column_inputs(self, columns: list[str]) -> dict[str, Input]:
        return {"x": self.window(columns), "ranks": Window(columns, scale="rank", nulls="keep")}

    def default_parameters(self, samples: int, features: int) -> dict[str, Any]:
        """A tree sees about 33 features, as most are near copies of others. A leaf holds 0.3% of the samples."""
        return {
            "feature_fraction": min(1, 33 / features),
            "min_data_in_leaf": max(20, samples // 330),
            "max_bin": 31,
            "lambda_l2": 100,
        }
