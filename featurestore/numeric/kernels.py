"""How this package compiles its Numba kernels."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.extending import intrinsic

from featurestore.fingerprints import code_hash

Function = TypeVar("Function", bound=Callable[..., Any])


class _CacheByImports(FunctionCache):  # type: ignore[misc]
    """Numba's disk cache looks only at a kernel's own file, though callees and constants are compiled into it."""

    @cached_property
    def _imported_code(self) -> str:
        return code_hash(self._py_func.__code__.co_filename)

    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        return (*super()._index_key(signature, codegen), self._imported_code)


def kernel(function: Function) -> Function:
    """Compile a function with Numba, and keep the result on disk until its module or one that it imports changes.

    A kernel releases the GIL, so that plain threads run kernels in parallel and forked workers stay safe.
    """
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # A read-only install with no writable home has nowhere to cache.
        if not numba.config.DISABLE_JIT:
            compiled._cache = _CacheByImports(function)
    return compiled


@kernel
def warm_up() -> None:
    """Numba sets itself up on the first call of any kernel; calling this one does so while other work goes on."""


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
