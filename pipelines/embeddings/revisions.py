"""Pinning a Hugging Face model to a commit, so that one column never mixes the vectors of two sets of weights."""

import re
from contextlib import suppress
from pathlib import Path

from featurestore.plugin import Database

SCHEMA = "CREATE TABLE IF NOT EXISTS first_commits (model TEXT, revision TEXT, hash TEXT, UNIQUE (model, revision))"


def commit_of(model: str, revision: str | None, *, ask_hub: bool) -> str | None:
    """Return the commit that a branch or tag names on the hub, or else in the downloaded copy, if any."""
    if is_commit(revision) or Path(model).is_absolute():
        return revision
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    with suppress(Exception):  # Loading the model fails in the same way, and explains why.
        config = (hf_hub_download if ask_hub else try_to_load_from_cache)(model, "config.json", revision=revision)
        if isinstance(config, str):
            return Path(config).parent.name  # A download lies in snapshots/COMMIT.
    return None


def first_commit(cache: Path, model: str, revision: str | None) -> str | None:
    """Return the commit that a branch or tag named when this cache first met it. It never asks the hub.

    Format 1 keyed vectors by the branch or tag, and recorded no commit. They were computed by the copy of the model
    that was last downloaded, so that copy's commit inherits their keys, and any later commit is keyed by its hash.
    """
    known = Database(cache / "encoders.sqlite", SCHEMA)
    query = ("SELECT hash FROM first_commits WHERE model = ? AND revision = ?", model, revision or "")
    if not known.read(*query):
        if (commit := commit_of(model, revision, ask_hub=False)) is None:
            return None
        known.write("INSERT OR IGNORE INTO first_commits VALUES (?, ?, ?)", [(model, revision or "", commit)])
    return str(known.read(*query)[0][0])


def is_commit(revision: str | None) -> bool:
    """Say whether a revision is a full commit hash, and so cannot move."""
    return bool(re.fullmatch(r"[0-9a-f]{40}", revision or ""))
