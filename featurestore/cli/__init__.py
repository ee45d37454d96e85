"""The `featurestore` command. Each module here parses options and prints; none holds logic."""

import atexit
import errno
import gc
import sys

from featurestore.errors import FeaturestoreError


def main() -> None:
    """The process's entry point. Importing pandas and Numba makes many objects and no garbage, so collect less."""
    gc.set_threshold(100_000)
    atexit.register(_skip_last_collection)
    run()


def _skip_last_collection() -> None:
    """Save the time of freeing every object at exit. CUDA's torch loads Triton, which would report them as leaks."""
    if "triton" not in sys.modules:
        gc.freeze()


def run() -> None:
    from featurestore.cli.app import app

    try:
        app()
    except FeaturestoreError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        cure = (
            "free some space and run it again; finished work is kept" if full else "check the path and its permissions"
        )
        sys.exit(f"Error: {error.strerror or error}{f' ({error.filename})' if error.filename else ''}; {cure}.")
