"""Locks on a bucket. A holder renews its object, and one that has gone unrenewed for LAPSE is taken for dead.

Ages are by the bucket's clock, so the machines' clocks do not matter.
"""

import threading
import time
import uuid
from contextlib import suppress
from datetime import datetime, timedelta

from featurestore.errors import FeaturestoreError
from featurestore.store.s3.objects import Objects

RENEWAL = 30.0
LAPSE = timedelta(minutes=15)  # Longer than one request with all its retries.
CLOCK = "locks/.clock"


def now(objects: Objects) -> datetime:
    """The time by the bucket's clock."""
    objects.put(CLOCK, b"")
    return objects.get(CLOCK)[1]["last_modified"]


def live(objects: Objects) -> list[str]:
    """The names of the held leases. A lapsed shared one is removed, so that its holder can no longer commit."""
    found = objects.call(lambda store: store.list("locks").collect())
    found = [meta for meta in found if meta["path"].endswith(".lease")]
    cutoff = now(objects) - LAPSE if found else None
    for meta in found:
        if "@" in meta["path"] and cutoff and meta["last_modified"] < cutoff:
            objects.call(lambda store: store.delete(meta["path"]))  # noqa: B023 - called at once
    held = (meta["path"] for meta in found if cutoff and meta["last_modified"] >= cutoff)
    return sorted({path.removeprefix("locks/").removesuffix(".lease").partition("@")[0] for path in held})


class Lease:
    """A `Lock` on S3: an object that its holder rewrites every `RENEWAL` seconds, by a conditional put."""

    def __init__(self, objects: Objects, name: str, shared: bool) -> None:
        self._objects, self._tag = objects, None
        self._key = f"locks/{name}{f'@{uuid.uuid4().hex}' if shared else ''}.lease"
        self._released, self._writing = threading.Event(), threading.Lock()

    def acquire(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        while not self._take():
            if time.monotonic() >= deadline:
                return False
            time.sleep(min(timeout / 4, 1))
        threading.Thread(target=self._keep, daemon=True).start()
        return True

    def confirm(self) -> None:
        with self._writing:
            if not self._write({"e_tag": self._tag}):
                raise FeaturestoreError(
                    f"This lost touch with {self._objects.url} for so long that its lease lapsed; run it again."
                )

    def release(self) -> None:
        self._released.set()
        with suppress(FeaturestoreError):  # It lapses by itself.
            self.confirm()
            self._objects.call(lambda store: store.delete(self._key))

    def _take(self) -> bool:
        if self._write("create"):
            return True
        meta = self._objects.get(self._key)[1]
        return (
            bool(meta) and meta["last_modified"] < now(self._objects) - LAPSE and self._write({"e_tag": meta["e_tag"]})
        )

    def _write(self, condition: object) -> bool:
        try:
            self._tag = self._objects.put(self._key, uuid.uuid4().bytes, condition)
        except FileExistsError, FileNotFoundError:
            return False
        return True

    def _keep(self) -> None:
        while not self._released.wait(RENEWAL):
            with suppress(FeaturestoreError):
                self.confirm()
