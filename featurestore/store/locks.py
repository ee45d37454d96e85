"""How writers and `gc` keep out of each other's way. Readers take no lock."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from featurestore.errors import FeaturestoreError
from featurestore.progress import SILENT, Progress
from featurestore.store.backend import Lock
from featurestore.store.versions import Store

WAIT_SECONDS = 1200.0
GATE = ".gate"


def gate(store: Store, progress: Progress = SILENT) -> AbstractContextManager[Lock]:
    """The lock that `gc` holds while it deletes. Builds, tags and new runs take it briefly, and so wait for `gc`."""
    return _held(store.files.lock(GATE), "gc", progress)


@contextmanager
def building(store: Store, name: str, progress: Progress = SILENT) -> Iterator[Lock]:
    """Hold a dataset's build lock. No build starts while garbage collection holds the store.

    In a folder, builds of one dataset take turns. On S3 they run side by side, and the one that commits second
    starts again.
    """
    with _held(store.files.lock(name, shared=True), f"another build of {name}", progress) as lock:
        with gate(store, progress):
            pass
        yield lock


def running_builds(store: Store) -> list[str]:
    """The datasets being built. Under the gate, no further build can start to write."""
    return [name for name in store.files.holders() if name != GATE]


@contextmanager
def _held(lock: Lock, holder: str, progress: Progress) -> Iterator[Lock]:
    if not lock.acquire(0.2):
        progress.say(f"Waiting for {holder} to finish.")
        if not lock.acquire(WAIT_SECONDS):
            raise FeaturestoreError(f"Gave up waiting for {holder}; run this again when it has ended.")
    try:
        yield lock
    finally:
        lock.release()
