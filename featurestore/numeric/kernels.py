"""How this package compiles its Numba kernels."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys
from numba.extending import intrinsic

from featurestore.fingerprints import code_hash

OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


class _FilePerSignature(IndexDataCacheFile):  # type: ignore[misc]
    """Keeps each signature's code in one file, with its key.

    Numba numbers such files in an index, which two processes that compile at once can leave pointing at the wrong code.
    """

    def save(self, key: tuple[Any, ...], data: Any) -> None:
        self._save_data(self._name(key), (self._source_stamp, key, data))

    def load(self, key: tuple[Any, ...]) -> Any:
        try:
            stamp, saved_key, data = self._load_data(self._name(key))
        except OSError:
            return None
        return data if (stamp, saved_key) == (self._source_stamp, key) else None

    def _name(self, key: tuple[Any, ...]) -> str:
        signature, processor = key[:2]
        return self._data_name(zlib.crc32(repr((self._version, signature, processor)).encode()))


class _CacheByImports(FunctionCache):  # type: ignore[misc]
    """Numba's disk cache looks only at a kernel's own file, though callees and constants are compiled into it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _FilePerSignature(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Load compiled code. It needs Numba's runtime, but not the compiler, which takes far longer to set up."""
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)
        return None

    @cached_property
    def _imported_code(self) -> str:
        return code_hash(self._py_func.__code__.co_filename)

    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        return (*super()._index_key(signature, codegen), self._imported_code)


class _Kernel(CPUDispatcher):  # type: ignore[misc]
    """A kernel that another one calls is compiled into it, and needs no code to unpack Python's arguments."""

    @cached_property
    def _inner(self) -> Any:
        return numba.njit(**OPTIONS, no_cpython_wrapper=True)(self.py_func)

    @property
    def _numba_type_(self) -> Any:
        return numba.types.Dispatcher(self._inner)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function with Numba, and keep the result on disk until its module or one that it imports changes.

    A kernel releases the GIL, so that plain threads run kernels in parallel and forked workers stay safe.

    Parameters
    ----------
    function : callable
        A function that Numba can compile in nopython mode.

    Returns
    -------
    callable
        The same function, which is compiled on its first call.

    Examples
    --------
    >>> @kernel
    ... def rises(close):
    ...     return (close[1:] > close[:-1]).sum()
    """
    if numba.config.DISABLE_JIT:
        return function
    compiled = _Kernel(function, targetoptions=OPTIONS | {"nopython": True})
    with suppress(RuntimeError):  # A read-only install with no writable home has nowhere to cache.
        compiled._cache = _CacheByImports(function)
    return compiled


@kernel
def warm_up() -> None:
    """Numba sets itself up on the first call of any kernel; calling this one does so while other work goes on."""


def is_first_run() -> bool:
    """Say whether compiled kernels can be kept on disk, and no build has kept any yet."""
    cache = getattr(warm_up, "_cache", None)
    return isinstance(cache, _CacheByImports) and not any(Path(cache.cache_path).glob("kernels.warm_up-*.nbc"))


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(context: Any, array: Any, index: Any) -> Any:
    """In a kernel: start to load `array[index]` into the processor's cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address, word = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t), cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, word(0), word(3), word(1)])  # to read, to keep, as data

    return numba.void(array, numba.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def borrowed(context: Any, array: Any) -> Any:
    """In a kernel: a view of an argument whose slices cost no atomic reference counting. It must not be returned."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        view = context.make_array(signature.args[0])(context, builder, arguments[0])
        view.meminfo = cgutils.get_null_value(view.meminfo.type)
        return view._getvalue()

    return array(array), generate
