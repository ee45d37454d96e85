"""The built-in plug-in: the core finds these names as it finds a user's. Tables are built in this order."""

from .analyses.pipeline import Analyses
from .analyses.state import STATE_FAMILY
from .charts.pipeline import Charts
from .embeddings.pipeline import Embeddings
from .indicators.families import INDICATOR_FAMILY
from .indicators.pipeline import Indicators
from .plugin_features import PluginFeatures
from .visibility import Visibility

__all__ = [  # noqa: RUF022
    "INDICATOR_FAMILY",
    "STATE_FAMILY",
    "Indicators",
    "PluginFeatures",
    "Visibility",
    "Charts",
    "Analyses",
    "Embeddings",
]
