"""Telling a user the exact command that gives a dataset what a model needs."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from featurestore.builder.recipe import read_recipe
from featurestore.errors import FeaturestoreError
from featurestore.locations import store_root
from featurestore.snapshot import Snapshot


@contextmanager
def require_recipe(snapshot: Snapshot, recipe: str) -> Iterator[None]:
    """If the block fails and the version lacks pipelines of a shipped recipe, raise the command that adds them."""
    try:
        yield
    except FeaturestoreError as error:
        held = snapshot.manifest.recipe["pipelines"]
        missing = [name for name in (read_recipe(recipe)["pipelines"] if recipe else ()) if name not in held]
        if not missing:
            raise
        command = ["featurestore", "build", "--name", snapshot.name, "--pipelines", ",".join([*held, *missing])]
        command += [] if snapshot.store.root == store_root() else ["--store", str(snapshot.store.root)]
        raise FeaturestoreError(
            f"{snapshot.manifest.ref} lacks {', '.join(missing)}; run `{shlex.join(command)}`."
        ) from error
