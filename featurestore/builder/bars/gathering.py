"""Gathering a build's sources and members, which decide together which symbols the dataset wants."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from featurestore.builder.bars import upkeep
from featurestore.builder.bars.fetching import FetchResult, download_source, is_service, read_source
from featurestore.builder.bars.membership import Membership, load_membership
from featurestore.builder.bars.request import IngestRequest
from featurestore.builder.bars.stored import StoredState
from featurestore.errors import FeaturestoreError, some, unknown
from featurestore.market.members import OPEN, MembershipInterval
from featurestore.market.renames import Rename, Spans
from featurestore.market.symbols import is_index


def gather(request: IngestRequest, stored: StoredState) -> tuple[list[FetchResult], Membership, set[str] | None]:
    """Each source's rows in order, the members, and the symbols that the dataset wants; None means all of them."""
    build = request.build
    sources = build.sources if build.run.fetch or build.run.frame is not None else ()
    results = {
        source.name: [result] if (result := read_source(request, source, stored)) else []
        for source in sources
        if not is_service(source)
    }

    def with_bars(membership: Membership) -> Membership:
        spools = [result.bars for listed in results.values() for result in listed if result.bars]
        spans = _joined([stored.spans, *(spool.spans for spool in spools)])
        apart = upkeep.unrelated(membership.with_bars(spans).renames, stored.series, spools)
        return membership.with_bars(spans, apart)

    previous, frozen = None if build.run.reload else request.previous, build.frozen or not build.run.fetch
    membership = with_bars(
        load_membership(request.recipe, previous, stored.store, request.cache, frozen=frozen, spans=stored.spans)
    )
    _require_sectors(request, membership, {*membership.spans, *(_wanted(request, membership) or ())})
    if services := [source for source in sources if is_service(source)]:
        for source in services:
            results[source.name] = [*download_source(request, source, stored, membership, _wanted(request, membership))]
        membership = with_bars(membership)
    else:
        _require_symbols(request, membership)
    return [result for source in sources for result in results[source.name]], membership, _wanted(request, membership)


def universe_of(request: IngestRequest, membership: Membership, spans: Spans) -> list[MembershipInterval]:
    """The listed members, or else each symbol from its first bar. One that only a formula reads is no member."""
    intervals = membership.intervals or [MembershipInterval(symbol, spans[symbol][0], OPEN) for symbol in sorted(spans)]
    if request.named_symbols:
        named = _with_other_tickers(request.named_symbols, membership.renames)
        return [interval for interval in intervals if interval.symbol in named]
    return membership.intervals or [interval for interval in intervals if interval.symbol not in request.needed_symbols]


def _joined(all_spans: Sequence[Spans]) -> Spans:
    joined: dict[str, tuple[np.datetime64, np.datetime64]] = {}
    for spans in all_spans:
        for symbol, span in spans.items():
            joined[symbol] = min(span[0], joined.get(symbol, span)[0]), max(span[1], joined.get(symbol, span)[1])
    return joined


def _wanted(request: IngestRequest, membership: Membership) -> set[str] | None:
    """The symbols to keep bars of. Beside a listed universe, an index in the source is kept as a benchmark."""
    if request.named_symbols:
        return _with_other_tickers(request.named_symbols, membership.renames) | request.needed_symbols
    if membership.intervals is None or request.recipe.universe == "all":
        return None
    return membership.tickers(request.start) | set(filter(is_index, membership.spans)) | request.needed_symbols


def _with_other_tickers(symbols: Sequence[str], renames: Sequence[Rename]) -> set[str]:
    tickers = set(symbols)
    for rename in (*renames, *reversed(renames)):
        tickers |= {rename.old, rename.new} if tickers & {rename.old, rename.new} else set()
    return tickers


def _require_sectors(request: IngestRequest, membership: Membership, symbols: set[str]) -> None:
    if request.recipe.sectors and symbols and not symbols & membership.sectors.keys():
        raise FeaturestoreError(
            f"{Path(request.recipe.sectors).name} has sectors for {some(membership.sectors, 3) or 'nothing'}, and for "
            f"none of the dataset's symbols ({some(sorted(symbols), 3)}); check their spelling."
        )


def _require_symbols(request: IngestRequest, membership: Membership) -> None:
    priced = membership.spans
    for symbol in request.named_symbols or ():
        if not _with_other_tickers([symbol], membership.renames) & priced.keys():
            raise unknown("symbol", symbol, priced, "the source")
    listed = membership.intervals is not None and request.recipe.universe != "all" and not request.named_symbols
    if listed and not (wanted := membership.tickers(request.start)) & priced.keys():
        raise FeaturestoreError(
            f"The source has {some(priced, 3)}, and none of the members ({some(sorted(wanted), 3)}); "
            "check their spelling, or give --universe all."
        )
