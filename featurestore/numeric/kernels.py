"""How this package compiles its Numba kernels."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile without the GIL, so that plain threads run kernels in parallel and forked workers stay safe."""
    try:
        return numba.njit(nogil=True, cache=True, error_model="numpy")(function)
    except RuntimeError:  # A read-only install with no writable home has nowhere to cache.
        return numba.njit(nogil=True, error_model="numpy")(function)


@kernel
def warm_up() -> None:
    """Numba sets itself up on the first call of any kernel; calling this one does so while other work goes on."""
