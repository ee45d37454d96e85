"""Market bars to versioned, leak-free training data of every modality."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from featurestore import llm as llm
    from featurestore.builder.api import add as add
    from featurestore.builder.api import build as build
    from featurestore.builder.leaks import check_leaks as check_leaks
    from featurestore.builder.plugins.context import Context as Context
    from featurestore.builder.plugins.features import Family as Family
    from featurestore.builder.plugins.features import Feature as Feature
    from featurestore.builder.plugins.features import Frame as Frame
    from featurestore.builder.plugins.features import feature as feature
    from featurestore.builder.plugins.stages import Lookup as Lookup
    from featurestore.builder.plugins.stages import Pipeline as Pipeline
    from featurestore.builder.recipe import Options as Options
    from featurestore.builder.report import IncompleteBuild as IncompleteBuild
    from featurestore.datasets.inputs import Chart as Chart
    from featurestore.datasets.inputs import Graph as Graph
    from featurestore.datasets.inputs import Text as Text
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
    from featurestore.market.sources.service import Outage as Outage
    from featurestore.market.sources.service import Source as Source
    from featurestore.market.sources.service import Throttled as Throttled
    from featurestore.market.sources.service import UnknownSymbol as UnknownSymbol
    from featurestore.pipelines.formulas.direct import Formula as Formula
    from featurestore.pipelines.formulas.direct import compute as compute
    from featurestore.pipelines.scaled.windows import ScaledWindow as ScaledWindow
    from featurestore.reports.api import report as report
    from featurestore.snapshot import Snapshot as Snapshot
    from featurestore.snapshot import load as load
    from featurestore.specs import materialize as materialize
    from featurestore.store.catalog import refresh_catalogs as refresh_catalogs
    from featurestore.store.collect import gc as gc
    from featurestore.store.difference import diff as diff
    from featurestore.store.history import log as log
    from featurestore.store.history import tag as tag
    from featurestore.store.history import untag as untag
    from featurestore.store.integrity import check_files as check_files
    from featurestore.store.manifest import Column as Column
    from featurestore.training.bundles import bundle as bundle
    from featurestore.training.bundles import reproduce as reproduce
    from featurestore.training.runs import predict as predict
    from featurestore.training.runs import train as train
    from featurestore.training.studies import study as study

# Each name is imported on first use, so that the command line starts without NumPy, pandas or torch.
_MODULES = {
    "builder.api": ["add", "build"],
    "builder.plugins.context": ["Context"],
    "builder.plugins.features": ["Family", "Feature", "Frame", "feature"],
    "builder.leaks": ["check_leaks"],
    "builder.recipe": ["Options"],
    "builder.report": ["IncompleteBuild"],
    "builder.plugins.stages": ["Lookup", "Pipeline"],
    "datasets.inputs": ["Chart", "Graph", "Text", "Window"],
    "datasets.labels": ["Direction", "LogReturn", "Price", "Rank", "Return", "TripleBarrier"],
    "errors": ["FeaturestoreError"],
    "evaluation.backtesting": ["backtest"],
    "evaluation.comparison": ["compare"],
    "evaluation.metrics": ["evaluate"],
    "evaluation.records": ["Run"],
    "training.runs": ["predict", "train"],
    "market.sources.service": ["Outage", "Source", "Throttled", "UnknownSymbol"],
    "pipelines.formulas.direct": ["Formula", "compute"],
    "pipelines.scaled.windows": ["ScaledWindow"],
    "reports.api": ["report"],
    "training.bundles": ["bundle", "reproduce"],
    "training.studies": ["study"],
    "snapshot": ["Snapshot", "load"],
    "specs": ["materialize"],
    "store.catalog": ["refresh_catalogs"],
    "store.collect": ["gc"],
    "store.difference": ["diff"],
    "store.history": ["log", "tag", "untag"],
    "store.integrity": ["check_files"],
    "store.manifest": ["Column"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}


def _find(name: str) -> object:
    if name == "llm":
        return import_module("featurestore.llm")
    if name not in _HOMES:
        raise AttributeError(f"module 'featurestore' has no attribute {name!r}")
    return getattr(import_module(f"featurestore.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*_HOMES, "llm"]


if not TYPE_CHECKING:  # A type checker that saw it would take any misspelt name for a real one.
    __getattr__ = _find
