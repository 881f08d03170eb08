"""`--verbose`: print the log records of all four packages to standard error."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from inplace_fix.cli.terminal import print_status
from inplace_fix.paths import PACKAGE_NAMES


class _StatusHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_status(f"{record.levelname.lower()}: {self.format(record)}")


@contextmanager
def print_log_records() -> Iterator[None]:
    handler = _StatusHandler()
    with ExitStack() as stack:
        for logger in map(logging.getLogger, PACKAGE_NAMES):
            stack.callback(logger.setLevel, logger.level)
            stack.callback(logger.removeHandler, handler)
            logger.setLevel(logging.DEBUG)
            logger.addHandler(handler)
        yield
