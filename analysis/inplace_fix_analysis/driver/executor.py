"""Tasks on a project, which another process can run and a cache can answer."""

from collections.abc import Callable, Sequence
from typing import Protocol

from inplace_fix_analysis.driver.process_tuning import raise_recursion_limit
from inplace_fix_analysis.findings import FileError
from inplace_fix_analysis.limits import LIMITS
from inplace_fix_analysis.project.database import Project
from inplace_fix_analysis.source import SourceError


class Task(Protocol):
    """Plain data. Its result depends only on its fields and on `Project.dependencies`."""

    @property
    def path(self) -> str: ...


def run_task_or_report_error[T: Task, D](
    work: Callable[[Project, T], D], project: Project, task: T
) -> D | FileError:
    """Returns any exception as a `FileError`, so that the other files are still analyzed."""
    try:
        with raise_recursion_limit():
            return work(project, task)
    except RecursionError:
        limit = LIMITS.python_recursion_limit
        return FileError(task.path, f"nested too deeply for the recursion limit of {limit:,}")
    except SourceError as error:
        return FileError(error.path, error.cause)
    except Exception as error:
        return FileError.from_exception(task.path, error)


class SerialExecutor:
    """Runs tasks sequentially in this process."""

    def __init__(self, project: Project) -> None:
        self.project = project

    def run[T: Task, D](
        self, work: Callable[[Project, T], D], tasks: Sequence[T]
    ) -> list[D | FileError]:
        return [run_task_or_report_error(work, self.project, task) for task in tasks]
