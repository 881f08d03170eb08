"""A process that runs one cancellable job at a time, and keeps its state between jobs."""

import asyncio
import gc
import multiprocessing
import os
import sys
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import suppress
from ctypes import c_bool
from functools import partial

from inplace_fix.engine.process_pool import initialize_process
from inplace_fix_analysis.domain.budget import checkpoint_callback
from inplace_fix_analysis.driver import process_tuning

_MAX_HEAP_GROWTH = 1.25  # the factor since the last full collection that triggers the next

# The state of the worker process.
_is_cancelled = c_bool()
_live_block_count = 0  # after the last full collection


class JobCancelled(BaseException):
    """Not an `Exception`, which the analysis would report as a file's problem."""


class Worker:
    """A job that is still running `cancel_timeout` seconds after its cancellation is killed."""

    def __init__(self, cancel_timeout: float, niceness: int) -> None:
        self._context = multiprocessing.get_context("spawn")  # the server has threads
        self._is_cancelled = self._context.RawValue(c_bool)
        self._cancel_timeout, self._niceness = cancel_timeout, niceness
        self._executor: ProcessPoolExecutor | None = None
        self._lock = asyncio.Lock()
        self._cleanup: asyncio.Task[None] | None = None

    async def run_job[R](self, job: Callable[[], R]) -> R:
        """Raises `BrokenExecutor` if the process dies twice. The next job starts another."""
        async with self._lock:
            if self._cleanup:
                await asyncio.shield(self._cleanup)
            with suppress(BrokenExecutor):  # it may have been killed while it was idle
                return await self._submit_job(job)
            return await self._submit_job(job)

    def stop_process(self) -> None:
        if self._executor:
            self._executor.kill_workers()
            self._executor = None

    async def _submit_job[R](self, job: Callable[[], R]) -> R:
        if self._executor is None:
            initializer = partial(_initialize_worker, self._is_cancelled, self._niceness)
            self._executor = ProcessPoolExecutor(
                1, self._context, initialize_process, (initializer,)
            )
        self._is_cancelled.value = False
        try:
            future = self._executor.submit(_run_job, job)
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            self._is_cancelled.value = True
            self._cleanup = asyncio.create_task(self._wait_or_kill(future))
            raise
        except BrokenExecutor:
            self.stop_process()
            raise

    async def _wait_or_kill[R](self, future: Future[R]) -> None:
        # The job's outcome no longer matters. If it had not started, `future` is cancelled.
        with suppress(TimeoutError):
            outcome = asyncio.gather(asyncio.wrap_future(future), return_exceptions=True)
            await asyncio.wait_for(outcome, self._cancel_timeout)
        if not future.done():
            self.stop_process()


def raise_if_cancelled(*_progress: int) -> None:
    """Called between tasks and between interpreter steps, where no cache is half updated."""
    if _is_cancelled.value:
        raise JobCancelled


def collect_all_garbage() -> None:
    """The analysis freezes what it finds in memory, including older jobs' garbage."""
    global _live_block_count
    gc.unfreeze()
    gc.collect()
    gc.freeze()
    _live_block_count = sys.getallocatedblocks()


def _initialize_worker(is_cancelled: c_bool, niceness: int) -> None:
    global _is_cancelled
    _is_cancelled = is_cancelled
    if hasattr(os, "nice"):
        os.nice(niceness)
    process_tuning.start_manual_collection()
    checkpoint_callback.set(raise_if_cancelled)


def _run_job[R](job: Callable[[], R]) -> R:
    raise_if_cancelled()
    process_tuning.collect_young_garbage()  # such as the state of a cancelled pass
    if sys.getallocatedblocks() > _live_block_count * _MAX_HEAP_GROWTH:
        collect_all_garbage()
    return job()
