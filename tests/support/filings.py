"""Made-up replies of the SEC."""

import json


def companyfacts(*rows, taxonomy="us-gaap"):
    """A companyfacts file, from rows of tag, unit, start, end, value and filing date."""
    tags = {}
    for tag, unit, start, end, value, filed in rows:
        fact = {"end": end, "val": value, "filed": filed, "form": "10-Q"} | ({"start": start} if start else {})
        tags.setdefault(tag, {"label": tag, "units": {}})["units"].setdefault(unit, []).append(fact)
    return json.dumps({"cik": 1, "facts": {taxonomy: tags}}).encode()
