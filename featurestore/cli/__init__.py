"""The `featurestore` command. Each module here parses options and prints; none holds logic."""

import atexit
import errno
import gc
import sys

from featurestore.errors import FeaturestoreError


def main() -> None:
    """The process's entry point. Importing pandas and Numba makes many objects and no garbage, so collect less."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    run()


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
