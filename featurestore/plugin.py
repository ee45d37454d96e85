"""The API for writing pipelines and models. The built-in ones use nothing else of the core; see docs/plugins.md."""

from typing import TYPE_CHECKING

from featurestore.lazy import lazy_exports

if TYPE_CHECKING:
    from featurestore.builder.graph.aggregates import windows_of as windows_of
    from featurestore.builder.jobs.runner import WORKERS as WORKERS
    from featurestore.builder.plugins.bar_features import made_up_bars as made_up_bars
    from featurestore.builder.plugins.context import Context as Context
    from featurestore.builder.plugins.costly import ColumnLookup as ColumnLookup
    from featurestore.builder.plugins.costly import CostlyStep as CostlyStep
    from featurestore.builder.plugins.costly import StepOptions as StepOptions
    from featurestore.builder.plugins.features import DEGREES as DEGREES
    from featurestore.builder.plugins.features import CrossSectionNeeds as CrossSectionNeeds
    from featurestore.builder.plugins.features import Degree as Degree
    from featurestore.builder.plugins.features import Family as Family
    from featurestore.builder.plugins.features import Feature as Feature
    from featurestore.builder.plugins.features import Frame as Frame
    from featurestore.builder.plugins.features import Scope as Scope
    from featurestore.builder.plugins.features import cross_sections_of as cross_sections_of
    from featurestore.builder.plugins.features import scope_of as scope_of
    from featurestore.builder.plugins.features import unit_for as unit_for
    from featurestore.builder.plugins.features import widest as widest
    from featurestore.builder.plugins.frequencies import Resampled as Resampled
    from featurestore.builder.plugins.frequencies import on_calendars as on_calendars
    from featurestore.builder.plugins.frequencies import resample as resample
    from featurestore.builder.plugins.options import Options as Options
    from featurestore.builder.plugins.requirements import Reference as Reference
    from featurestore.builder.plugins.requirements import Requirements as Requirements
    from featurestore.builder.plugins.stages import Cost as Cost
    from featurestore.builder.plugins.stages import FeatureTable as FeatureTable
    from featurestore.builder.plugins.stages import GivenRows as GivenRows
    from featurestore.builder.plugins.stages import Lookup as Lookup
    from featurestore.builder.plugins.stages import MarketFacts as MarketFacts
    from featurestore.builder.plugins.stages import Pipeline as Pipeline
    from featurestore.builder.plugins.stages import Stage as Stage
    from featurestore.builder.plugins.stages import StaticTable as StaticTable
    from featurestore.builder.preview import Preview as Preview
    from featurestore.caches import Database as Database
    from featurestore.config import parse_toml as parse_toml
    from featurestore.datasets.columns import select as select
    from featurestore.datasets.dataset import Dataset as Dataset
    from featurestore.datasets.images import ImageReader as ImageReader
    from featurestore.datasets.index import BarIndex as BarIndex
    from featurestore.datasets.inputs import Input as Input
    from featurestore.datasets.inputs import StoredImage as StoredImage
    from featurestore.datasets.inputs import input_names as input_names
    from featurestore.datasets.labels import Label as Label
    from featurestore.datasets.labels import Path as Path
    from featurestore.datasets.readers import Batch as Batch
    from featurestore.datasets.readers import GraphReader as GraphReader
    from featurestore.datasets.readers import Reader as Reader
    from featurestore.datasets.scalers import Scaler as Scaler
    from featurestore.errors import FeaturestoreError as FeaturestoreError
    from featurestore.errors import first_line as first_line
    from featurestore.errors import some as some
    from featurestore.errors import unknown as unknown
    from featurestore.hashing import hash_bytes as hash_bytes
    from featurestore.hashing import hash_file as hash_file
    from featurestore.hashing import hash_values as hash_values
    from featurestore.hashing import text_id as text_id
    from featurestore.locations import Location as Location
    from featurestore.locations import shipped as shipped
    from featurestore.market.calendars import Sessions as Sessions
    from featurestore.market.events import EventOptions as EventOptions
    from featurestore.market.events import StoredEvents as StoredEvents
    from featurestore.market.events import read_events as read_events
    from featurestore.market.events import update_events as update_events
    from featurestore.market.events import values_at_bars as values_at_bars
    from featurestore.market.symbols import canonical as canonical
    from featurestore.numeric.arrays import Array as Array
    from featurestore.numeric.arrays import ages as ages
    from featurestore.numeric.arrays import changes as changes
    from featurestore.numeric.arrays import lagged as lagged
    from featurestore.numeric.arrays import runs as runs
    from featurestore.numeric.arrays import take as take
    from featurestore.numeric.durations import duration as duration
    from featurestore.numeric.kernels import borrowed as borrowed
    from featurestore.numeric.kernels import kernel as kernel
    from featurestore.numeric.point_in_time import latest_known as latest_known
    from featurestore.numeric.point_in_time import values_at as values_at
    from featurestore.numeric.sections import Sections as Sections
    from featurestore.png.decoding import open_image as open_image
    from featurestore.png.images import Format as Format
    from featurestore.png.images import height_of as height_of
    from featurestore.png.images import pack as pack
    from featurestore.progress import Progress as Progress
    from featurestore.store.manifest import FACTORS as FACTORS
    from featurestore.store.manifest import KEYS as KEYS
    from featurestore.store.manifest import Column as Column
    from featurestore.store.manifest import Kind as Kind
    from featurestore.store.manifest import Unit as Unit
    from featurestore.store.manifest import View as View
    from featurestore.store.manifest import link_column as link_column
    from featurestore.training.model import Curve as Curve
    from featurestore.training.model import EnsembleFit as EnsembleFit
    from featurestore.training.model import Model as Model
    from featurestore.training.neural import Neural as Neural
    from featurestore.training.neural import Shapes as Shapes
    from featurestore.training.settings import NeuralSettings as NeuralSettings
    from featurestore.training.settings import Settings as Settings

if not TYPE_CHECKING:
    __getattr__, __dir__ = lazy_exports(__name__, __file__)
