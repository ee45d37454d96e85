"""What a version remembers about each of its sources."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from featurestore.market.continuation import Factor
from featurestore.market.conventions import Conventions
from featurestore.market.overlap import Scale
from featurestore.market.screening import Event


@dataclass(frozen=True)
class SourceRecord:
    """One source's entry in a manifest.

    Attributes
    ----------
    added : bool
        Whether it was named after the first build, and so is not in the recipe.
    options : Mapping
        An added source's reading options. A regular source's are in the recipe.
    digest : str or None
        The content of an added source when all its rows were last taken in. While it stays so, it is not read.
    conventions : Mapping[str, Conventions]
        What has been settled, by layout.
    scales : Mapping[str, Scale]
        The units of each symbol that the source has rescaled since its first bars were stored.
    factors : Mapping[str, tuple]
        Each symbol's newest `adj_factor` with its time, from which the next night's step follows.
    waiting : tuple
        The splits and dividends on rows that were set aside, until their symbol has a later bar.
    """

    added: bool = False
    options: Mapping[str, str] = field(default_factory=dict)
    digest: str | None = None
    conventions: Mapping[str, Conventions] = field(default_factory=dict)
    scales: Mapping[str, Scale] = field(default_factory=dict)
    factors: Mapping[str, Factor] = field(default_factory=dict)
    waiting: tuple[Event, ...] = ()


Records = Mapping[str, SourceRecord]


def settled_for(records: Records, source: str, layout: str) -> Conventions | None:
    """What is settled about a layout: for this source or, borrowed, for the first other one with the same headers."""
    if source in records and layout in records[source].conventions:
        return records[source].conventions[layout]
    found = next((record.conventions[layout] for record in records.values() if layout in record.conventions), None)
    return found and replace(found, layout=replace(found.layout, borrowed=True))


def to_json(records: Records) -> dict[str, Any]:
    """The entries of a manifest's `market`: `sources` for people to read, and `by_symbol` for the next update."""
    sources = {
        name: {
            "added": record.added,
            "options": dict(record.options),
            "digest": record.digest,
            "layouts": [conventions.to_json() for conventions in record.conventions.values()],
        }
        for name, record in records.items()
    }
    by_symbol = {
        name: {
            "scales": {symbol: list(scale) for symbol, scale in record.scales.items()},
            "factors": {symbol: [str(time), value] for symbol, (time, value) in record.factors.items()},
            "waiting": list(map(list, record.waiting)),
        }
        for name, record in records.items()
        if record.scales or record.factors or record.waiting
    }
    return {"sources": sources, "by_symbol": by_symbol}


def from_json(market: Mapping[str, Any]) -> dict[str, SourceRecord]:
    """Read what `to_json` wrote. A version of format 1 has no records."""
    records = {}
    for name, source in market.get("sources", {}).items():
        own = market["by_symbol"].get(name, {})
        records[name] = SourceRecord(
            source["added"],
            source["options"],
            source["digest"],
            {stored["layout"]["key"]: Conventions.from_json(stored) for stored in source["layouts"]},
            {symbol: Scale(*scale) for symbol, scale in own.get("scales", {}).items()},
            {symbol: (np.datetime64(time, "us"), value) for symbol, (time, value) in own.get("factors", {}).items()},
            tuple(map(tuple, own.get("waiting", ()))),
        )
    return records
