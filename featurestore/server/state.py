"""What the requests of one server share: the open versions, the SQL sandbox, and a turn for heavy work."""

import threading
from collections.abc import Hashable
from functools import lru_cache

from fastapi import HTTPException, Request

from featurestore.errors import FeaturestoreError, unknown
from featurestore.evaluation.records import Run
from featurestore.evaluation.run_list import runs
from featurestore.server.sandbox import SqlLimits, SqlSandbox
from featurestore.snapshot import Snapshot
from featurestore.store.versions import NAME, Store

OPEN_VERSIONS = 6


class ServerState:
    """One server's store.

    Attributes
    ----------
    heavy : Lock
        Held while a factor, a report or scores are computed. Matplotlib is not safe in threads, and several such jobs
        at once would multiply the memory.
    newest_rows : Lock
        Held while the newest rows are read, so that the requests that meet a new version read them only once.
    """

    def __init__(self, store: Store, limits: SqlLimits) -> None:
        self.store, self.sql, self.heavy = store, SqlSandbox(limits), threading.Lock()
        self.newest_rows = threading.Lock()
        self._listed: dict[str, tuple[Hashable, int]] = {}
        self._open = lru_cache(OPEN_VERSIONS)(self._load)

    def snapshot(self, at: str) -> Snapshot:
        """Open `NAME`, `NAME@3` or `NAME@TAG`. A request calls this once, so its answer is of one version.

        The store is looked at every time, so a version is served as soon as it commits.
        """
        try:
            name, version = self._locate(at)
            return self._open(name, version, self.store.files.stat(self.store.manifest_key(name, version)))
        except FeaturestoreError as error:
            raise HTTPException(404, str(error)) from None

    def run(self, name: str, dataset: str | None = None) -> Run:
        """Open a run by its name in `fs.runs`. A client never gives a path."""
        listed = runs(dataset, store=self.store.root)
        folders = dict(zip(listed["run"], listed["folder"], strict=True))
        if name not in folders:
            raise unknown("run", name, folders)
        return Run.open(folders[name])

    def _locate(self, at: str) -> tuple[str, int]:
        """Do as `Store.locate`, but list a local dataset's versions again only if their folder has changed."""
        store = self.store
        if store.files.remote or not NAME.fullmatch(at):
            return store.locate(at)
        changed, (listed, version) = store.files.stat(f"{store.folder(at)}/versions"), self._listed.get(at, (None, 0))
        # A folder's date may miss a commit in the same tick of the clock, so the next version is looked for too.
        if changed is None or changed != listed or store.files.stat(store.manifest_key(at, version + 1)):
            version = store.locate(at)[1]
            self._listed[at] = changed, version
        return at, version

    def _load(self, name: str, version: int, written: Hashable) -> Snapshot:
        """`written` is the manifest's size and date. It tells a dropped dataset from a later one of the same name."""
        return Snapshot(self.store, self.store.manifest(name, version))


def state_of(request: Request) -> ServerState:
    """The state of the server that a request came to."""
    return request.app.state.server


def split_names(given: list[str] | str | None) -> list[str] | None:
    """Read a parameter that is repeated, or that lists names with commas. None if it names nothing."""
    parts = [given] if isinstance(given, str) else given or []
    return [name.strip() for part in parts for name in part.split(",") if name.strip()] or None
