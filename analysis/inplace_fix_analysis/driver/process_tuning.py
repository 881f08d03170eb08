"""Tuning of CPython's garbage collector and stack. By default, collection takes 30% of the time.

Only the command line and worker processes may disable the collector.
"""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from inplace_fix_analysis.limits import LIMITS
lazy from inplace_fix_analysis.domain.events import WriteEvent
lazy from inplace_fix_analysis.domain.frames import EvaluationSite
lazy from inplace_fix_analysis.domain.state import InterpreterState
lazy from inplace_fix_analysis.domain.storage import Storage
lazy from inplace_fix_analysis.domain.values import SlotTable

_is_manual = False


@contextmanager
def disable_automatic_collection() -> Iterator[None]:
    global _is_manual
    was_enabled, was_manual = gc.isenabled(), _is_manual
    start_manual_collection()
    try:
        yield
    finally:
        _is_manual = was_manual
        gc.unfreeze()
        if was_enabled:
            gc.enable()


def collect_young_garbage() -> None:
    """Does nothing unless collection is manual."""
    if _is_manual:
        gc.collect(0)


@contextmanager
def release_interpreter_state() -> Iterator[None]:
    """If collection is manual, destroys all interpreter state that the block creates.

    Once the main cycles are broken, reference counting frees it 5 times faster than the collector.
    """
    if not _is_manual:
        yield
        return
    gc.freeze()  # the collector need not traverse what exists already, such as syntax trees
    yield
    _break_young_cycles()
    gc.collect(0)


def _break_young_cycles() -> None:
    types = {SlotTable, EvaluationSite, Storage, WriteEvent, InterpreterState}
    for item in [item for item in gc.get_objects(0) if type(item) in types]:
        if type(item) is SlotTable:
            item.clear()
        elif type(item) is EvaluationSite:
            del item.frame, item.operands, item.result, item.module
        elif type(item) is Storage:
            del item.saves, item.possible_saves, item.writes
        elif type(item) is WriteEvent:
            del item.tensor, item.overwritten
        else:
            vars(item).clear()


@contextmanager
def raise_recursion_limit() -> Iterator[None]:
    """A chain of `elif`s or of operators is a deeply nested syntax tree."""
    previous_limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(previous_limit, LIMITS.python_recursion_limit))
    try:
        yield
    finally:
        sys.setrecursionlimit(previous_limit)


def with_deep_stack[Function: Callable[..., object]](function: Function) -> Function:
    """Gives `function` a large frame, so that CPython allocates one large stack chunk.

    Otherwise deep recursion repeatedly maps and unmaps small chunks.
    """
    function.__code__ = function.__code__.replace(co_stacksize=1 << 16)
    return function


def start_manual_collection() -> None:
    """From now on, only the functions of this module collect."""
    global _is_manual
    _is_manual = True
    gc.disable()
