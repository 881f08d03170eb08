"""Defer or ignore the signals that terminate a process."""

import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def block_signals() -> Iterator[None]:
    with ExitStack() as stack:
        if sys.platform != "win32":
            stop_signals = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
            previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, stop_signals)
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, previous_mask)
        yield


def ignore_interrupts() -> None:
    """Ignore SIGINT, and clear the mask that a worker inherits from `block_signals`."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
