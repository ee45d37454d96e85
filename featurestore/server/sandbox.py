"""Running a client's SQL in a child process, which can be stopped whatever the query does.

DuckDB's own limits are not enough: one huge string or list escapes its memory limit, and one long function call
cannot be interrupted. sql_worker.py is the child, and says what a query may read.
"""

import json
import os
import queue
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import asdict, dataclass

import pyarrow as pa

from featurestore.errors import FeaturestoreError
from featurestore.snapshot import Snapshot

WORKERS = 2
MOST_CHARACTERS = 100_000


@dataclass(frozen=True)
class SqlLimits:
    """The most time, memory and rows of one query. Its answer may take half of that memory."""

    seconds: float = 10
    megabytes: int = 1000
    rows: int = 5_000_000

    def __post_init__(self) -> None:
        if not (0 < self.seconds <= 86_400 and self.megabytes > 0 and self.rows > 0):
            raise FeaturestoreError("The limits of SQL must be above zero, and its time at most a day.")


class SqlSandbox:
    """Runs queries in a few child processes, each of which starts when it is first needed."""

    def __init__(self, limits: SqlLimits) -> None:
        self.limits = limits
        self._idle: queue.LifoQueue[subprocess.Popen[bytes] | None] = queue.LifoQueue()
        for _ in range(WORKERS):
            self._idle.put(None)

    def run(self, snapshot: Snapshot, query: str, first: int | None = None) -> pa.Table:
        """Run one SELECT on a version. With `first`, stop after that many rows."""
        if len(query) > MOST_CHARACTERS:
            raise FeaturestoreError(f"A query holds at most {MOST_CHARACTERS:,} characters; shorten it.")
        manifest, store = snapshot.manifest, snapshot.store
        version = [str(store.root), str(store.cache), manifest.ref, manifest.content()]
        request = json.dumps({"version": version, "query": query, "first": first})
        try:
            worker = self._idle.get(timeout=self.limits.seconds)
        except queue.Empty:
            raise FeaturestoreError("The server is busy with other queries; try again shortly.") from None
        try:
            worker = worker if worker and worker.poll() is None else self._start()
            return self._exchange(worker, request)
        finally:
            self._idle.put(worker)

    def close(self) -> None:
        """End the idle children. A busy one ends by itself, at its time limit."""
        while not self._idle.empty():
            if worker := self._idle.get():
                _stop(worker)

    def _start(self) -> "subprocess.Popen[bytes]":
        # -P keeps the working folder out of the module path. The system's allocator reserves no memory ahead.
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "featurestore.server.sql_worker", json.dumps(asdict(self.limits))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system", "OPENBLAS_NUM_THREADS": "1"},
        )

    def _exchange(self, worker: "subprocess.Popen[bytes]", request: str) -> pa.Table:
        assert worker.stdin and worker.stdout
        started = time.monotonic()
        try:
            worker.stdin.write(request.encode() + b"\n")
            worker.stdin.flush()
            header = json.loads(worker.stdout.readline())
            if "error" in header:
                raise FeaturestoreError(header["error"])
            return pa.ipc.open_stream(worker.stdout.read(header["bytes"])).read_all()
        except OSError, ValueError:
            _stop(worker)
        if time.monotonic() - started >= self.limits.seconds:
            raise FeaturestoreError(
                f"The query passed the time limit of {self.limits.seconds:g} s; narrow it, or raise --sql-seconds."
            )
        raise too_much_memory(self.limits)


def too_much_memory(limits: SqlLimits) -> FeaturestoreError:
    """The error for a query that passed its memory limit."""
    return FeaturestoreError(
        f"The query passed the memory limit of {limits.megabytes:,} MB; narrow it, or raise --sql-megabytes."
    )


def _stop(worker: "subprocess.Popen[bytes]") -> None:
    with suppress(OSError), worker:
        worker.kill()
