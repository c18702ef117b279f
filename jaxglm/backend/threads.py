"""Sharing work on NumPy arrays among the cores.

Each thread takes whole blocks of rows, and BLAS is held to one thread meanwhile. Its own threads
would split only the products, and would spin between them, slowing all else.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from .linalg import lapack
from .precision import HOST

Item = TypeVar("Item")
Result = TypeVar("Result")


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_shares(fn: Callable[[Sequence[Item]], Result], items: Sequence[Item]) -> list[Result]:
    """`fn` of each of a few runs of the items, one for each core, in their order."""
    count = 1 if getattr(_state, "is_sharing", False) else min(cores(), len(items))
    if count < 2:
        return [fn(items)]

    def run(share: int) -> Result:
        _state.is_sharing = True  # a share is not shared again, as the pool would wait for itself
        try:
            with HOST.scope():
                return fn(items[share * len(items) // count : (share + 1) * len(items) // count])
        finally:
            _state.is_sharing = False

    with _one_blas_thread():
        # The caller takes a share itself, since waking a thread is slow beside a short pass.
        pending = [_pool().submit(run, share) for share in range(1, count)]
        try:
            return [run(0), *(future.result() for future in pending)]
        finally:
            wait(pending)


def blas_for(order: int) -> AbstractContextManager[None]:
    """The scope for a fit that factorises matrices of this order.

    From about 2,000, that gains more from BLAS's threads than the rest loses to them.
    """
    return _one_blas_thread() if order < 2000 else nullcontext()


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """This is the whole process's setting, so the last fit to leave restores it."""
    global _holders
    with _lock:
        if not _holders:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _limit.close()


_state, _lock, _limit, _holders = threading.local(), threading.Lock(), ExitStack(), 0


@cache
def _controller() -> ThreadpoolController:
    lapack()  # SciPy has a BLAS of its own, which must be loaded to be found
    return ThreadpoolController()


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores(), thread_name_prefix="jaxglm")
