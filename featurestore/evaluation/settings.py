"""The settings of a backtest, and which strategy uses which."""

import datetime
from collections.abc import Mapping
from typing import Any, Literal, Self

import pandas as pd
from pydantic import Field

from featurestore.builder.plugins.options import Options
from featurestore.errors import FeaturestoreError, unknown

Strategy = Literal["deciles", "long-only", "top-k", "topk-dropout", "thresholds", "weights"]
Rebalance = Literal["scores", "daily", "weekly", "monthly"]
Fill = Literal["next_open", "close", "next_close"]

STRATEGY_SETTINGS = {
    "deciles": ("hold", "groups"),
    "long-only": ("hold", "groups"),
    "top-k": ("k", "stop", "take"),
    "topk-dropout": ("k", "drop"),
    "thresholds": ("threshold",),
    "weights": (),
}


class Trading(Options):
    """The checked settings of one backtest. `featurestore.backtest` describes each of them."""

    strategy: Strategy = "deciles"
    rebalance: Rebalance = "scores"
    fill: Fill = "next_open"
    benchmark: str | None = None
    buy_cost: float = Field(0.0005, ge=0, lt=1)
    sell_cost: float = Field(0.0005, ge=0, lt=1)
    round_trip: float = Field(0, ge=0, lt=1)
    hold: int = Field(5, gt=0, le=10_000)
    groups: int = Field(10, ge=2, le=10_000)
    k: int = Field(10, gt=0, le=10_000)
    drop: int = Field(1, gt=0, le=10_000)
    stop: float = Field(0.07, gt=0, le=1)
    take: float = Field(0.2, gt=0)
    threshold: float = Field(0.05, ge=0)

    @classmethod
    def parse(cls, settings: Mapping[str, Any], table: str = "backtest") -> Self:
        """Check the settings, and refuse any that the chosen strategy would ignore."""
        for name in settings:
            if name not in cls.model_fields:
                raise unknown("backtest setting", name, cls.model_fields)
        trading = super().parse(settings, table)
        for name in settings:
            users = [strategy for strategy, own in STRATEGY_SETTINGS.items() if name in own]
            if users and trading.strategy not in users:
                raise FeaturestoreError(
                    f"The strategy {trading.strategy} does not use {name}; leave it out, or choose the strategy "
                    f"{' or '.join(users)}."
                )
        if trading.strategy == "topk-dropout" and trading.drop > trading.k:
            raise FeaturestoreError(f"drop cannot be more than k; got drop={trading.drop} and k={trading.k}.")
        return trading


def with_horizon(settings: Mapping[str, Any], horizon: int) -> dict[str, Any]:
    """Return the settings with a model's horizon as the default of `hold`, if the strategy has that setting."""
    uses_hold = "hold" in STRATEGY_SETTINGS.get(str(settings.get("strategy", "deciles")), ())
    return ({"hold": horizon} if uses_hold else {}) | dict(settings)


def read_date(name: str, given: Any) -> datetime.date | None:
    """Return the date that the setting `name` gives, as text, a date or a timestamp; or None for None."""
    if given is None:
        return None
    if pd.isna(moment := pd.to_datetime(str(given), format="ISO8601", errors="coerce")):
        raise FeaturestoreError(f"{name} must be a date such as 2020-01-31; got {given!r}.")
    return moment.date()
