"""One pool of threads, with BLAS held to a single thread inside it.

BLAS splits a product differently for each thread count, which changes the last digits. Running our own threads over
fixed pieces of work keeps every answer the same on any machine size, and is faster on products this thin.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ContextDecorator
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from equipoise.errors import OptionError

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_LARGE_ITEMS = 8

_thread = threading.local()


def thread_count() -> int:
    """`EQUIPOISE_THREADS` if it is set, and otherwise the cores that this process may use."""
    setting = os.environ.get("EQUIPOISE_THREADS")
    if setting is None:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not setting.isdecimal() or int(setting) < 1:
        raise OptionError(f"EQUIPOISE_THREADS is {setting!r}.", "Set it to a whole number of at least 1.")
    return int(setting)


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


class _SerialBlas(ContextDecorator):
    """Holds BLAS to one thread. The limit is global to the process, so the last caller to leave lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._depth = 0

    def __enter__(self) -> None:
        with self._lock:
            if self._depth == 0:
                self._limit = _blas().limit(limits=1)
            self._depth += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._depth -= 1
            if self._depth == 0:
                self._limit.restore_original_limits()


serial_blas = _SerialBlas()


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "equipoise", initializer=lambda: setattr(_thread, "in_pool", True))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def in_parallel(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`map` on the pool, with results in the order of `items`. Calls made from inside the pool run in place.

    Floating-point warnings are off: a trial step may overflow, and callers check what they keep.
    """
    alone = len(items) < 2 or getattr(_thread, "in_pool", False) or (threads := thread_count()) == 1
    quietly = partial(_quietly, function)
    with serial_blas:
        yield from map(quietly, items) if alone else _pool(threads).map(quietly, items)


def in_turn(function: Callable[[Item], Result], items: Iterable[Item]) -> Generator[Result, None, None]:
    """`in_parallel` for items or results so large that only a few may exist at once."""
    threads, quietly = min(thread_count(), MAX_LARGE_ITEMS), partial(_quietly, function)
    pending: deque[Future[Result]] = deque()
    with serial_blas:
        if threads == 1 or getattr(_thread, "in_pool", False):
            yield from map(quietly, items)
            return
        try:
            for item in items:
                pending.append(_pool(thread_count()).submit(quietly, item))
                if len(pending) > threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()


def _quietly(function: Callable[[Item], Result], item: Item) -> Result:
    with np.errstate(all="ignore"):
        return function(item)
