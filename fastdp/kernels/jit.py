"""How kernels are compiled, cached and spread over threads.

A parallel kernel is written as a plain function of one chunk of the work. `parallel` wraps it in a
`prange` over the chunks. The result depends on where the chunks are cut and never on who runs them,
so a small job, or a forked child that must not touch threads, runs the same compiled code in a loop.
"""

import inspect
import multiprocessing
import os
import sys
import threading
import zlib
from bisect import bisect_left
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import numba
import numpy as np

Array = np.ndarray
Kernel = Callable[..., Any]

NONE = np.uint32(0xFFFFFFFF)  # the index that points nowhere
PAUSE_WORK = 2_000_000  # steps, cache misses and all, after which a long kernel returns to let Ctrl-C in
CHUNK_WORK = 20_000  # entries below which waking another thread costs more than it gains


# Kernels allocate nothing, so numba's reference counting is off: it costs up to five times in short loops.
OPTIONS = {"nogil": True, "no_cfunc_wrapper": True, "error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
INLINED = OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}


def serial(function: Kernel, **options: Any) -> Kernel:
    """Compile on first use, and cache where some folder can be written."""
    # numba's cache watches only the kernel's own file, so the name must tell of the files that it draws on.
    function.__qualname__ = f"{function.__name__}_{_digest(function.__module__):x}"
    try:
        return numba.njit(function, cache=True, **OPTIONS | options)
    except RuntimeError:
        return numba.njit(function, **OPTIONS | options)


@cache
def _digest(name: str) -> int:
    """A checksum of a module of kernels, and of those that it imports."""
    module = sys.modules[name]
    homes = {
        item.__name__ if inspect.ismodule(item) else getattr(item, "__module__", "") for item in vars(module).values()
    }
    imported = sorted(home for home in homes - {name} if str(home).startswith(f"{__package__}."))
    with open(inspect.getfile(module), "rb") as source:
        return zlib.crc32(source.read() + repr(list(map(_digest, imported))).encode())


def inline(function: Kernel) -> Kernel:
    """Compile a helper of an inner loop into its callers."""
    return serial(function, **INLINED)


def generic(function: Kernel) -> Kernel:
    """Like `inline`, for a helper that may be compiled around a user's functions, which cannot be cached."""
    return numba.njit(function, **INLINED)


def strict(function: Kernel) -> Kernel:
    """Compile with every rounding exactly as written, as compensated sums need."""
    return serial(function, fastmath=False)


def parallel(body: Kernel) -> Kernel:
    """Turn the compiled `body(chunk, start, stop, *args)` into `kernel(cuts, *args)`."""
    source = getattr(body, "py_func", body)
    # A closure would never cache. A copy of `_spread` with `body` as a global does, and giving it the
    # body's file and name makes it go stale with the body.
    name = f"{source.__name__}_spread"
    code = _spread.__code__.replace(co_filename=source.__code__.co_filename, co_name=name, co_qualname=name)
    scope = {"__name__": source.__module__, "numba": numba, "np": np, "_body": body}
    spread = serial(FunctionType(code, scope), parallel=True, _nrt=True)

    def kernel(cuts: Array, *args: Any) -> None:
        chunks = len(cuts) - 1
        if chunks == 1 or not _threads_are_safe:
            spread(cuts, False, *args)
            return
        with _pool_lock:
            if chunks >= all_threads():
                spread(cuts, True, *args)
                return
            allowed = numba.get_num_threads()
            numba.set_num_threads(min(chunks, allowed))
            try:
                spread(cuts, True, *args)
            finally:
                numba.set_num_threads(allowed)

    return kernel


_body: Kernel


def _spread(cuts: Array, threaded: bool, *args: Any) -> None:
    if threaded:
        for chunk in numba.prange(len(cuts) - 1):
            _body(np.int64(chunk), cuts[chunk], cuts[chunk + 1], *args)  # noqa: F821
    else:
        for chunk in range(len(cuts) - 1):
            _body(chunk, cuts[chunk], cuts[chunk + 1], *args)  # noqa: F821


def all_threads() -> int:
    return int(numba.config.NUMBA_NUM_THREADS)


def split(items: int, threads: int | None = None, work_before: Callable[[int], int] = int) -> Array:
    """Cut `range(items)` into chunks of equal work: one for each thread, or fewer if the job is small."""
    total = work_before(items)
    chunks = min(threads or all_threads(), total // CHUNK_WORK, items)
    if chunks <= 1:
        return np.array((0, items), np.uint64)
    inner = [bisect_left(range(items), total * chunk // chunks, key=work_before) for chunk in range(1, chunks)]
    return np.array([0, *inner, items], dtype=np.uint64)


def frozen(array: Array, dtype: Any = None) -> Array:
    """Return a contiguous read-only view. Kernels take model data in this one form, so each compiles once."""
    view = np.ascontiguousarray(array, dtype)
    view = view.view() if view.flags.aligned else view.copy()
    view.setflags(write=False)
    return view


NO_INDICES = frozen(np.empty(0, np.uint32))
NO_NUMBERS = frozen(np.empty(0))


def _pool_started() -> bool:
    try:
        numba.threading_layer()
    except ValueError:
        return False
    return True


def _after_fork() -> None:
    global _threads_are_safe, _pool_lock
    _pool_lock = threading.Lock()
    _threads_are_safe = _threads_are_safe and not _pool_started()


# numba's workqueue layer aborts on concurrent calls.
_pool_lock = threading.Lock()
# OpenMP kills a forked child that uses the pool of its parent, who may have started it before this import.
# And prange swallows exceptions, which would silence the bounds checks.
_threads_are_safe = not (multiprocessing.parent_process() and _pool_started()) and not numba.config.BOUNDSCHECK
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
