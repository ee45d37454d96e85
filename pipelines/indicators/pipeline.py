"""The `indicators` table: what the shipped models use, and whatever a recipe adds."""

from collections.abc import Callable
from typing import Any

from featurestore.plugin import Context, Feature, FeaturestoreError, FeatureTable, Options, unknown

from .by_name import function_groups, parse_name, talib_features
from .families import examples, find

WINDOWED = """sma ema volume_sma volume_ema rsi stoch mfi adx atr_ratio obv_flow bb_tp_upper_ratio bb_tp_lower_ratio
    close_min_ratio close_max_ratio close_sma_ratio close_ema_ratio volume_sma_ratio volume_ema_ratio"""
SINGLE = """rsi_14 mom_10 willr_10 willr_pos_10 bop macd macd_signal macd_hist macd_ratio atr_14 bb_upper_20
    bb_lower_20 obv open_ratio high_ratio low_ratio log_return volume_log_return"""
STANDARD = (*(f"{name}_{n}" for name in WINDOWED.split() for n in (10, 20)), *SINGLE.split())


class IndicatorOptions(Options):
    columns: tuple[str, ...] = STANDARD
    add: tuple[str | dict[str, Any], ...] = ()


class Indicators(FeatureTable):
    name = "indicators"
    Options = IndicatorOptions
    libraries = ("TA-Lib", "numpy")
    tail = 0

    @classmethod
    def definitions(cls, options: IndicatorOptions, context: Context) -> dict[str, Callable[[], Feature]]:
        return {name: define for name, define in _columns(options, context).items() if define}

    def __init__(self, options: IndicatorOptions, context: Context) -> None:
        super().__init__(options, context)
        self.lineage = {}
        columns = _columns(options, context).items()
        self.store_features([context.feature(f"{self.table}.{name}" if define else name) for name, define in columns])


def _columns(options: IndicatorOptions, context: Context) -> dict[str, Callable[[], Feature] | None]:
    """Name each column, with its definition unless it is one of our families' features."""
    columns: dict[str, Callable[[], Feature] | None] = {}
    for wanted in (*options.columns, *options.add):
        if isinstance(wanted, str) and find(wanted.lower()):
            columns[wanted.lower()] = None
        elif not isinstance(wanted, str) or wanted.lower() not in columns:
            table = parse_name(wanted) if isinstance(wanted, str) else wanted
            if table is None:
                raise unknown("indicator", wanted, [*examples(), *map(str.lower, function_groups())])
            for name, define in talib_features(table, lambda name: context.feature(name).unit).items():
                if name in columns:
                    raise FeaturestoreError(f"{name} is the name of a built-in or earlier feature; rename yours.")
                columns[name] = define
    return columns
