"""Getting each source's rows: from files, from a DataFrame or from a service."""

import datetime
from collections import Counter
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from featurestore.builder.bars.membership import Membership
from featurestore.builder.bars.records import settled_for
from featurestore.builder.bars.request import IngestRequest
from featurestore.builder.bars.stored import StoredState
from featurestore.builder.sources import DEFAULT_SERVICE, FILE_OPTIONS, FRAME, ChosenSource
from featurestore.errors import FeaturestoreError, some, unknown
from featurestore.hashing import hash_file, hash_values
from featurestore.market import calendars
from featurestore.market.members import OPEN
from featurestore.market.periods import LONG_INTERVALS
from featurestore.market.raw import Layout
from featurestore.market.sources.files import Hints, read_files, read_frame
from featurestore.market.sources.paths import is_path
from featurestore.market.sources.service import download
from featurestore.market.spool import BarSpool
from featurestore.market.symbols import implied_calendar

DEFAULT_START = datetime.date(2010, 1, 1)
OVERLAP = datetime.timedelta(10)
UNKNOWN = "unknown"


@dataclass(frozen=True)
class FetchResult:
    """What one source gave.

    Attributes
    ----------
    bars : BarSpool or None
        None if a service had no bars.
    digest : str or None
        The content of an added source's files.
    downloaded : Mapping[str, str]
        For each symbol that a service was asked about, the date that its download reaches back to, or `UNKNOWN`.
    """

    source: ChosenSource
    bars: BarSpool | None
    digest: str | None = None
    downloaded: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()


def is_service(source: ChosenSource) -> bool:
    return source.name != FRAME and not is_path(source.name)


def read_source(request: IngestRequest, source: ChosenSource, stored: StoredState) -> FetchResult | None:
    """Read files or a DataFrame. Gives None for an added source that has not changed since it was taken in."""
    recipe, files, digest = request.recipe, request.build.source_files(source), None
    if files and not source.regular and files[0].exists():
        covered = (recipe.universe, recipe.members, recipe.start, source.options, *recipe.keep_columns)
        digest = hash_values(covered, [(path.name, hash_file(path)) for path in files])
        if source.name in stored.records and stored.records[source.name].digest == digest:
            return None
    inherited = {key: value for key in FILE_OPTIONS if (value := getattr(recipe, key))}
    if source.regular or not inherited.keys() - source.options.keys():
        return FetchResult(source, _spooled(request, source, files, stored), digest)
    # The recipe's options were given for other files. They serve where this source cannot be read without them, and
    # wherever the version does not say how those other files looked.
    attempts = [source, replace(source, options=inherited | dict(source.options))]
    first, second = attempts if stored.records else attempts[::-1]
    try:
        return FetchResult(first, _spooled(request, first, files, stored), digest)
    except FeaturestoreError as error:
        try:
            return FetchResult(second, _spooled(request, second, files, stored), digest)
        except FeaturestoreError:
            raise error from None


def _spooled(request: IngestRequest, source: ChosenSource, files: list[Path], stored: StoredState) -> BarSpool:
    def settled(key: str) -> Layout | None:
        conventions = settled_for(stored.records, source.name, key)
        return conventions.layout if conventions else None

    named = request.named_symbols
    lone = named[0] if named and not named[1:] and not request.needed_symbols else None
    hints = Hints(**{key: source.options.get(key) for key in FILE_OPTIONS}, symbol=lone, kept=request.recipe.kept)
    if source.name == FRAME:
        return BarSpool([read_frame(request.build.run.frame, hints, calendars.now(), settled)], request.cache)
    return BarSpool(read_files(files, hints, settled, request.progress), request.cache)


def download_source(
    request: IngestRequest, source: ChosenSource, stored: StoredState, membership: Membership, wanted: Set[str] | None
) -> Iterator[FetchResult]:
    """Ask a service for the `wanted` symbols. The default service is Tushare in a Chinese dataset, and else Yahoo."""
    if wanted is None and not stored.series:
        raise FeaturestoreError("--universe all means every symbol of a file; give --source FILE.")
    symbols = sorted(stored.series if wanted is None else wanted)
    own = [symbol for symbol in symbols if symbol not in request.needed_symbols] or symbols
    usual = Counter(implied_calendar(symbol) or "XNYS" for symbol in own).most_common(1)[0][0]
    calendar = source.options.get("calendar") or stored.facts.get("calendar") or request.index_calendar or usual
    by_service: dict[str, list[str]] = {}
    for symbol in symbols:
        chinese = calendar == "XSHG" and implied_calendar(symbol) in (None, "XSHG")
        default = "tushare" if chinese else "yahoo"
        by_service.setdefault(default if source.name == DEFAULT_SERVICE else source.name, []).append(symbol)
    for name, asked in by_service.items():
        if name not in request.services:
            raise unknown("source", name, [*request.services, *(path.name for path in Path().glob("*"))])
        # A service's plain tickers trade in New York, unless the user or the universe says otherwise.
        plain = source.options.get("calendar") or request.index_calendar
        service = replace(source, name=name, options={**source.options, **({"calendar": plain} if plain else {})})
        yield _download(request, service, stored, _starts(request, asked, stored, membership), calendar)


def _starts(
    request: IngestRequest, symbols: list[str], stored: StoredState, membership: Membership
) -> dict[str, datetime.date]:
    """The date from which to fetch each symbol. A former member that the service does not know is left out."""
    start, reached, spans = request.recipe.start or DEFAULT_START, stored.facts.get("downloaded", {}), stored.spans
    former: set[str] = set()
    if membership.intervals is not None and not request.named_symbols:
        relevant = {*membership.tickers(np.datetime64(start)), *spans, *request.needed_symbols}
        symbols = [symbol for symbol in symbols if symbol in relevant]
        former = set(symbols) - {symbol for symbol, _, end in membership.intervals if end == OPEN}
    starts = {}
    for symbol in symbols:
        if symbol in spans and reached.get(symbol, UNKNOWN) <= str(start):
            starts[symbol] = max(start, datetime.date.fromisoformat(str(spans[symbol][1])) - OVERLAP)
        elif symbol not in former or reached.get(symbol) != UNKNOWN:
            starts[symbol] = start
    return starts


def _download(
    request: IngestRequest, source: ChosenSource, stored: StoredState, starts: dict[str, datetime.date], calendar: str
) -> FetchResult:
    name, interval = source.name, request.recipe.interval or stored.facts.get("interval", "1d")
    if interval in LONG_INTERVALS:
        raise FeaturestoreError(
            f"{name} is asked only for daily and shorter bars; give --interval 1d, "
            "and use weekly(x) or monthly(x) in formulas."
        )
    result = download(request.services[name](), starts, interval, calendar, request.downloads, request.progress)
    strangers = result.having("unknown")
    never_priced = [symbol for symbol in strangers if symbol not in stored.series]
    if request.named_symbols and never_priced and len(request.build.sources) == 1:
        raise FeaturestoreError(f"{name} does not know {some(never_priced)}; check the spelling.")
    problems = [
        f"{label} for {some(failed)} ({result.reason}); run the build again to fetch the rest."
        for label, failed in (("Throttled", result.having("throttled")), ("Outage", result.having("outage")))
        if failed
    ]
    if problems and not result.having("data"):
        raise FeaturestoreError(" ".join(problems))
    reached = dict.fromkeys(result.having("data"), str(request.recipe.start or DEFAULT_START))
    return FetchResult(
        source,
        BarSpool(result.bars, request.cache) if result.having("data") else None,
        downloaded=reached | dict.fromkeys(never_priced, UNKNOWN),
        notes=(f"{name} does not know {some(strangers)}.",) if strangers else (),
        problems=tuple(problems),
    )
