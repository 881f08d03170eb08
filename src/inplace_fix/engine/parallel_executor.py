"""Run tasks that are not cached, in worker processes if there are enough of them."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Self, cast
lazy from concurrent.futures import BrokenExecutor

from inplace_fix_analysis.driver import process_tuning
from inplace_fix_analysis.driver.executor import SerialExecutor, Task, run_task_or_report_error
from inplace_fix_analysis.findings import FileError
from inplace_fix_analysis.project.database import Project
lazy from inplace_fix.engine.cache import ProjectCache
lazy from inplace_fix.engine.process_pool import ProcessPool, can_start_processes

MIN_TASKS_FOR_POOL = 24
_MAX_SERIAL_SECONDS = 0.5  # after this, two remaining tasks justify a pool
_MAX_BATCH_SIZE = 8  # adjacent files import the same modules, so one worker parses those once
_MIN_BATCH_COUNT = 48
# Limits on the source text kept in memory. Its syntax trees take about 40 times as many bytes.
_MAX_TOTAL_CHARACTERS, _MIN_CHARACTERS_PER_PROCESS = 12_000_000, 1_500_000

type ProgressCallback = Callable[[int, int], None]  # takes the completed and total task counts
type _TaskFunction[T, R] = Callable[[Project, T], R]
type _TaskOutput[R] = tuple[R | FileError, list[str]]  # the outcome and its dependencies

_worker_project: Project | None = None


class ParallelExecutor(SerialExecutor):
    def __init__(
        self, project: Project, process_count: int, progress: ProgressCallback | None = None
    ) -> None:
        super().__init__(project)
        self.cache: ProjectCache | None = None
        self._process_count = process_count
        self._max_characters = max(
            _MAX_TOTAL_CHARACTERS // max(process_count, 2), _MIN_CHARACTERS_PER_PROCESS
        )
        self._progress = progress
        self._pool: ProcessPool | None = None
        self._start_time = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *error_details: object) -> None:
        self._stop_pool(wait=error_type is None)

    def run[T: Task, R](self, work: _TaskFunction[T, R], tasks: Sequence[T]) -> list[R | FileError]:
        outcomes: list[R | FileError | None] = [
            self.cache.get_outcome(work, task) if self.cache else None for task in tasks
        ]
        misses = [index for index, outcome in enumerate(outcomes) if outcome is None]
        outputs = zip(misses, self._run_uncached(work, [tasks[i] for i in misses]), strict=True)
        for completed_count, (index, (outcome, dependencies)) in enumerate(outputs, 1):
            outcomes[index] = outcome
            if self.cache and not isinstance(outcome, FileError):
                self.cache.add_outcome(tasks[index], outcome, dependencies)
            if self._progress:
                self._progress(completed_count, len(misses))
        return cast("list[R | FileError]", outcomes)

    def _run_uncached[T: Task, R](
        self, function: _TaskFunction[T, R], tasks: Sequence[T]
    ) -> Iterator[_TaskOutput[R]]:
        for index, task in enumerate(tasks):
            if self._pool or self._should_start_pool(len(tasks) - index):
                yield from self._run_in_pool(function, tasks[index:])
                return
            yield _run_task(function, self.project, task, self._max_characters)

    def _should_start_pool(self, task_count: int) -> bool:
        is_slow = time.monotonic() - self._start_time > _MAX_SERIAL_SECONDS
        has_enough_tasks = task_count >= (2 if is_slow else MIN_TASKS_FOR_POOL)
        return self._process_count > 1 and has_enough_tasks and can_start_processes()

    def _run_in_pool[T: Task, R](
        self, function: _TaskFunction[T, R], tasks: Sequence[T]
    ) -> Iterator[_TaskOutput[R]]:
        batch_size, index = max(1, min(_MAX_BATCH_SIZE, len(tasks) // _MIN_BATCH_COUNT)), 0
        while index < len(tasks):
            batches = [tasks[i : i + batch_size] for i in range(index, len(tasks), batch_size)]
            try:
                for outputs in self._map_batches(function, batches):
                    index += len(outputs)
                    yield from outputs
            except BrokenExecutor:
                # Any running batch may have killed the worker. Isolation identifies the task.
                self._stop_pool()
                for task in tasks[index : index + batch_size]:
                    index += 1
                    yield self._run_isolated(function, task)

    def _run_isolated[T: Task, R](self, function: _TaskFunction[T, R], task: T) -> _TaskOutput[R]:
        try:
            return next(self._map_batches(function, [[task]]))[0]
        except BrokenExecutor:
            self._stop_pool()
            return FileError(task.path, "the worker process died, perhaps out of memory"), []

    def _map_batches[T: Task, R](
        self, function: _TaskFunction[T, R], batches: Sequence[Sequence[T]]
    ) -> Iterator[list[_TaskOutput[R]]]:
        if self._pool is None:
            self._pool = ProcessPool(self._process_count, partial(_initialize_worker, self.project))
        return self._pool.map(partial(_run_batch, function, self._max_characters), batches)

    def _stop_pool(self, wait: bool = True) -> None:
        if self._pool:
            self._pool.shutdown(wait)
            self._pool = None


def _initialize_worker(project: Project) -> None:
    global _worker_project
    _worker_project = project
    process_tuning.start_manual_collection()


def _run_batch[T: Task, R](
    function: _TaskFunction[T, R], max_characters: int, tasks: Sequence[T]
) -> list[_TaskOutput[R]]:
    assert _worker_project is not None
    return [_run_task(function, _worker_project, task, max_characters) for task in tasks]


def _run_task[T: Task, R](
    function: _TaskFunction[T, R], project: Project, task: T, max_characters: int
) -> _TaskOutput[R]:
    project.dependencies.clear()
    outcome = run_task_or_report_error(function, project, task)
    project.evict_sources(max_characters)
    process_tuning.collect_young_garbage()
    return outcome, sorted(project.dependencies)
