"""Shortening the first build after an install, which has to wait for Numba to compile."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from featurestore.numeric.kernels import is_first_run


@contextmanager
def precompiling() -> Iterator[None]:
    """On a first run, let a second process compile kernels while this one loads torch or downloads bars.

    That process has the lowest priority, and is stopped when the block ends. What it has compiled by then is on disk.
    """
    if not (sys.executable and is_first_run()):
        yield
        return
    command, nowhere = [sys.executable, "-m", "featurestore.precompile"], subprocess.DEVNULL
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        subprocess.Popen([*command, folder], cwd=folder, stdin=nowhere, stdout=nowhere, stderr=nowhere) as process,
    ):
        try:
            yield
        finally:
            process.kill()
