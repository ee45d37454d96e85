"""Market bars to versioned, leak-free training data of every modality."""

import os as _os
from typing import TYPE_CHECKING

from featurestore.lazy import lazy_exports

__version__ = "0.1.0"

# OpenMP's idle threads spin by default, which starves any other training or encoding on the machine. It reads these
# once, when torch or LightGBM is imported. A user's own choice stands.
if not {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME"} & _os.environ.keys():
    _os.environ.update(GOMP_SPINCOUNT="100", KMP_BLOCKTIME="0")

if TYPE_CHECKING:
    from featurestore import llm as llm
    from featurestore.builder.api import add as add
    from featurestore.builder.api import build as build
    from featurestore.builder.leaks.check import check_leaks as check_leaks
    from featurestore.builder.plugins.context import Context as Context
    from featurestore.builder.plugins.costly import CostlyStep as CostlyStep
    from featurestore.builder.plugins.decorator import feature as feature
    from featurestore.builder.plugins.features import Family as Family
    from featurestore.builder.plugins.features import Feature as Feature
    from featurestore.builder.plugins.features import Frame as Frame
    from featurestore.builder.plugins.options import Options as Options
    from featurestore.builder.plugins.stages import Lookup as Lookup
    from featurestore.builder.plugins.stages import Pipeline as Pipeline
    from featurestore.builder.report import IncompleteBuild as IncompleteBuild
    from featurestore.datasets.inputs import Text as Text
    from featurestore.datasets.inputs import Vector as Vector
    from featurestore.datasets.inputs import Window as Window
    from featurestore.datasets.labels import Direction as Direction
    from featurestore.datasets.labels import LogReturn as LogReturn
    from featurestore.datasets.labels import Price as Price
    from featurestore.datasets.labels import Rank as Rank
    from featurestore.datasets.labels import Return as Return
    from featurestore.datasets.labels import TripleBarrier as TripleBarrier
    from featurestore.errors import FeaturestoreError as FeaturestoreError
    from featurestore.evaluation.backtesting import backtest as backtest
    from featurestore.evaluation.comparison import compare as compare
    from featurestore.evaluation.metrics import evaluate as evaluate
    from featurestore.evaluation.records import Run as Run
    from featurestore.evaluation.run_list import runs as runs
    from featurestore.market.sources.service import Outage as Outage
    from featurestore.market.sources.service import Source as Source
    from featurestore.market.sources.service import Throttled as Throttled
    from featurestore.market.sources.service import UnknownSymbol as UnknownSymbol
    from featurestore.pipelines.charts.inputs import Chart as Chart
    from featurestore.pipelines.fields.inputs import Field as Field
    from featurestore.pipelines.formulas.direct import Formula as Formula
    from featurestore.pipelines.formulas.direct import compute as compute
    from featurestore.pipelines.scaled.inputs import ScaledWindow as ScaledWindow
    from featurestore.pipelines.visibility.inputs import Graph as Graph
    from featurestore.pipelines.visibility.inputs import edge_list as edge_list
    from featurestore.reports.api import report as report
    from featurestore.research.screening import factors as factors
    from featurestore.server.process import serve as serve
    from featurestore.snapshot import Snapshot as Snapshot
    from featurestore.snapshot import load as load
    from featurestore.specs import materialize as materialize
    from featurestore.store.catalog import refresh_catalogs as refresh_catalogs
    from featurestore.store.collect import gc as gc
    from featurestore.store.difference import diff as diff
    from featurestore.store.history import log as log
    from featurestore.store.history import tag as tag
    from featurestore.store.history import untag as untag
    from featurestore.store.housekeeping import drop as drop
    from featurestore.store.housekeeping import ls as ls
    from featurestore.store.housekeeping import rename as rename
    from featurestore.store.integrity import check_files as check_files
    from featurestore.store.manifest import Column as Column
    from featurestore.training.bundles import bundle as bundle
    from featurestore.training.bundles import reproduce as reproduce
    from featurestore.training.drift import check_drift as check_drift
    from featurestore.training.importance import importance as importance
    from featurestore.training.prediction import predict as predict
    from featurestore.training.runs import train as train
    from featurestore.training.studies import study as study

# Each name is imported on first use, so that the command line starts without NumPy, pandas or torch.
if not TYPE_CHECKING:  # A type checker that saw these would take any misspelt name for a real one.
    __getattr__, __dir__ = lazy_exports(__name__, __file__)
