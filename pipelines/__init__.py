"""The built-in plug-in: the core finds these names as it finds a user's. Tables are built in this order."""

from .analyses.pipeline import Analyses
from .analyses.state import STATE_FAMILY
from .calendar_features import CalendarFeatures
from .charts.pipeline import Charts
from .embeddings.pipeline import Embeddings
from .fields.pipeline import Fields
from .formulas.alphas import Alpha158, Alpha360
from .formulas.pipeline import Formulas
from .formulas.ranker import RankerFeatures
from .indicators.families import INDICATOR_FAMILY
from .indicators.pipeline import Indicators
from .intraday import Intraday
from .own_data.pipeline import OwnData
from .plugin_features import PluginFeatures
from .scaled.images import PriceImages
from .scaled.windows import Scaled, ScaledRanks
from .visibility import Visibility

__all__ = [  # noqa: RUF022
    "INDICATOR_FAMILY",
    "STATE_FAMILY",
    "OwnData",
    "Intraday",
    "Indicators",
    "CalendarFeatures",
    "Formulas",
    "PluginFeatures",
    "Alpha158",
    "Alpha360",
    "RankerFeatures",
    "Scaled",
    "ScaledRanks",
    "Visibility",
    "Charts",
    "PriceImages",
    "Fields",
    "Analyses",
    "Embeddings",
]
