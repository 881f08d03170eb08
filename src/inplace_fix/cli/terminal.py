"""The standard streams: color, status and error lines, and the progress bar."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

import click
lazy from rich.console import Console
lazy from rich.progress import Progress

from inplace_fix.text_formatting import escape_control_characters

_MIN_TASKS_FOR_PROGRESS_BAR = 20  # fewer tasks finish before the bar is drawn


def should_use_color(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    if os.environ.get("FORCE_COLOR"):
        return True
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def print_line(text: str, *, err: bool = False, end: str = "\n") -> None:
    """Print `text` without escaping it, so that it can contain styles."""
    color = should_use_color(sys.stderr if err else sys.stdout)
    click.echo(text + end, nl=False, err=err, color=color)


def print_status(message: str) -> None:
    print_line(escape_control_characters(message), err=True)


def print_error(message: str) -> None:
    label = click.style("error", fg="red", bold=True)
    print_line(f"{label}: {escape_control_characters(message)}", err=True)


@contextmanager
def show_progress_bar() -> Iterator[Callable[[int, int], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    bar = None

    def update_progress(completed: int, total: int) -> None:
        nonlocal bar
        if bar is None and total >= _MIN_TASKS_FOR_PROGRESS_BAR:
            # No refresh thread: the analysis forks its workers.
            bar = Progress(console=Console(stderr=True), transient=True, auto_refresh=False)
            bar.add_task("checking")
            bar.start()
        if bar is not None:
            task = bar.tasks[0]
            has_advanced = completed * 100 // max(total, 1) != int(task.percentage)
            bar.update(task.id, completed=completed, total=total, refresh=has_advanced)

    try:
        yield update_progress
    finally:
        if bar is not None:
            bar.stop()
