"""A pool of worker processes that ignore Ctrl-C and exit when their parent does."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor

from inplace_fix.signals import block_signals, ignore_interrupts

START_METHOD = "fork" if sys.platform == "linux" else "spawn"
_MAX_PROCESSES = 61  # the limit on Windows


def can_start_processes() -> bool:
    return not multiprocessing.current_process().daemon


class ProcessPool:
    def __init__(self, process_count: int, initializer: Callable[[], None]) -> None:
        context = multiprocessing.get_context(START_METHOD)
        self._executor = ProcessPoolExecutor(
            min(process_count, _MAX_PROCESSES), context, initialize_process, (initializer,)
        )

    def map[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        """The iterator raises `BrokenExecutor` if a worker dies."""
        with block_signals():  # workers start here and inherit the signal mask
            return self._executor.map(function, items)

    def shutdown(self, wait: bool) -> None:
        self._executor.shutdown(wait, cancel_futures=True)


def initialize_process(initializer: Callable[[], None]) -> None:
    ignore_interrupts()
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    initializer()


def _exit_with_parent() -> None:
    """Without this, the workers of a killed parent would wait for tasks forever."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
