"""Writers' locks. Readers take none, and the system frees a lock when its holder dies."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from filelock import FileLock, Timeout

from featurestore.errors import FeaturestoreError
from featurestore.progress import SILENT, Progress
from featurestore.store.versions import Store

WAIT_SECONDS = 600.0
GATE = ".gate"


@contextmanager
def gate(store: Store, progress: Progress = SILENT) -> Iterator[None]:
    """Held by `gc` while it deletes, and passed through by whatever must not start meanwhile."""
    with _held(store, GATE, "gc", progress):
        yield


@contextmanager
def building(store: Store, name: str, progress: Progress = SILENT) -> Iterator[None]:
    """One build of a dataset at a time, and none during `gc`."""
    with _held(store, name, f"another build of {name}", progress):
        with gate(store, progress):
            pass
        yield


def running_builds(store: Store) -> list[str]:
    """The datasets being built. Under the gate, no further build can start to write."""
    running = []
    for path in sorted((store.root / "locks").glob("[!.]*.lock")):
        try:
            with FileLock(path, timeout=0):
                pass
        except Timeout:
            running.append(path.stem)
    return running


@contextmanager
def _held(store: Store, name: str, holder: str, progress: Progress) -> Iterator[None]:
    lock = FileLock(store.root / "locks" / f"{name}.lock")
    with ExitStack() as stack:
        try:
            stack.enter_context(lock.acquire(timeout=0.2))
        except Timeout:
            progress.say(f"Waiting for {holder} to finish.")
            try:
                stack.enter_context(lock.acquire(timeout=WAIT_SECONDS))
            except Timeout:
                raise FeaturestoreError(f"Gave up waiting for {holder}; run this again when it has ended.") from None
        yield
