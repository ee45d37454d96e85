"""Download companyfacts files from the SEC, within its rules: a contact in each request, and under ten a second."""

import json
import os
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import ClassVar

from featurestore import disk
from featurestore.errors import FeaturestoreError
from featurestore.market.sources.service import Outage, Source, Throttled, UnknownSymbol
from featurestore.market.symbols import canonical

FRESH_SECONDS = 20 * 3600


class Edgar(Source):
    """The SEC's service. It has no bars, and uses a source's pacing and retries. Replies stay fresh for 20 hours."""

    pause = 0.12
    tickers_url: ClassVar[str] = "https://www.sec.gov/files/company_tickers.json"
    facts_url: ClassVar[str] = "https://data.sec.gov/api/xbrl/companyfacts"

    def __init__(self, cache: Path) -> None:
        self._folder, self._contact = cache / "sec", os.environ.get("SEC_USER_AGENT", "").strip()
        if "@" not in self._contact or not self._contact.isascii() or not self._contact.isprintable():
            raise FeaturestoreError(
                "The SEC asks who is calling; set SEC_USER_AGENT to your name and e-mail address, in plain ASCII, "
                "or give a folder of companyfacts files."
            )

    def company_numbers(self, symbols: Iterable[str]) -> dict[str, int]:
        """Give the CIK of each symbol that the SEC lists as a present ticker."""
        try:
            listed = json.loads(self._cached(self.tickers_url).read_bytes()).values()
            numbers = {canonical(entry["ticker"]): int(entry["cik_str"]) for entry in listed}
        except UnknownSymbol, ValueError, KeyError, TypeError, AttributeError:
            raise Outage("the SEC's list of tickers cannot be read") from None
        return {symbol: numbers[symbol] for symbol in symbols if symbol in numbers}

    def facts(self, number: int) -> Path:
        """Give the path of a company's file. Raises UnknownSymbol if it has filed no statements, as a fund has not."""
        return self._cached(f"{self.facts_url}/CIK{number:010}.json")

    def _cached(self, url: str) -> Path:
        path = self._folder / url.rpartition("/")[2]
        if not path.exists() or time.time() - path.stat().st_mtime > FRESH_SECONDS:
            disk.write(path, self.request(partial(self._get, url)))
        return path

    def _get(self, url: str) -> bytes:
        import msgspec
        import requests

        try:
            reply = requests.get(url, headers={"User-Agent": self._contact}, timeout=60)
        except requests.RequestException as error:
            raise Outage(f"the SEC gave {type(error).__name__}") from None
        if reply.status_code == 404:
            raise UnknownSymbol(url)
        if reply.status_code != 200:
            failure = Throttled if reply.status_code in (403, 429) else Outage
            raise failure(f"the SEC answers with status {reply.status_code}")
        try:
            msgspec.json.decode(reply.content, type=msgspec.Raw)
        except msgspec.DecodeError:
            raise Outage("the SEC's reply is no whole JSON") from None
        return reply.content
