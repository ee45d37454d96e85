"""The `indicators` table: what the shipped models use, and whatever a recipe adds."""

from typing import Any

import talib

from featurestore.builder.plugins.context import Context
from featurestore.builder.plugins.features import Feature
from featurestore.builder.plugins.stages import FeatureTable
from featurestore.builder.recipe import Options
from featurestore.errors import unknown

from .by_name import parse_name, talib_features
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

    def __init__(self, options: IndicatorOptions, context: Context) -> None:
        super().__init__(options, context)
        self.lineage = {}
        names: dict[str, None] = {}
        for wanted in (*options.columns, *options.add):
            if isinstance(wanted, str) and find(wanted.lower()):
                names[wanted.lower()] = None
            elif not isinstance(wanted, str) or wanted.lower() not in names:
                for feature in _from_talib(wanted, context):
                    context.define(feature)
                    names[feature.name] = None
        self.store_features([context.feature(name) for name in names])


def _from_talib(wanted: str | dict[str, Any], context: Context) -> list[Feature]:
    table = parse_name(wanted) if isinstance(wanted, str) else wanted
    if table is None:
        raise unknown("indicator", wanted, [*examples(), *map(str.lower, talib.get_functions())])
    return talib_features(table, lambda name: context.feature(name).unit)
