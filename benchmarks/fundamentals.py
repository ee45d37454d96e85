"""Parsing the SEC's companyfacts files."""

import gzip
import json
import sys

import pandas as pd

from featurestore.market.fundamentals import sec_items
from featurestore.market.fundamentals.companyfacts import read_companyfacts

from .harness import best

COMPANIES = 500


def companyfacts(bench):
    """Apple's file, 500 times. The peer loads it with json, and makes one DataFrame of only the tags that we read."""
    path = bench.data and bench.data.parent / "replies/sec/companyfacts_AAPL.json.gz"
    if not path or not path.exists():
        print("skipped companyfacts: give --data", file=sys.stderr)
        return
    data, items = gzip.decompress(path.read_bytes()), sec_items()
    tags = {tag for item in items for tag in item.sources}

    def peer():
        concepts = [pair for taxonomy in json.loads(data)["facts"].values() for pair in taxonomy.items()]
        return pd.DataFrame(
            fact | {"tag": tag, "unit": unit}
            for tag, concept in concepts
            if tag in tags
            for unit, facts in concept["units"].items()
            for fact in facts
        )

    def rate(parse):
        return COMPANIES / best(lambda: [len(parse()) for _ in range(COMPANIES)], 1)

    ours = rate(lambda: read_companyfacts("AAPL", path.name, data, items).rows)
    bench.compare("Companyfacts files parsed", ours, "json and pandas", rate(peer), 2)
