"""Schedule the analyses of one workspace directory, from the fastest to the most complete.

After an edit, its functions are analyzed at once: alone, and then with their callees. After a
pause, the file is checked, with its callers and the proofs of its fixes. After a longer pause, the
whole directory is.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Coroutine
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import NamedTuple, Protocol

from inplace_fix.engine.cache import read_signature
from inplace_fix.errors import InplaceFixError
from inplace_fix.paths import is_within
from inplace_fix.server.buffers import Buffer, BufferStore
from inplace_fix.server.check_job import CheckReport, check_file, check_workspace
from inplace_fix.server.edit_job import EditReport, EditRequest, analyze_edit, preload_file
from inplace_fix.server.finding_store import FileFindings, create_workspace, group_by_path
from inplace_fix.server.locations import Locator
from inplace_fix.server.worker import Worker
from inplace_fix.workspace.discovery import find_root, is_notebook
from inplace_fix.workspace.files import Workspace
from inplace_fix_analysis.findings import FileError
from inplace_fix_analysis.project.database import Project

logger = logging.getLogger(__name__)

_FILE_CHECK_DELAY_SECONDS = 0.15
_WORKSPACE_CHECK_DELAY_SECONDS = 0.6
_LONG_CHECK_SECONDS = 10  # after such a check, only its process's exit returns the memory


class Workers(NamedTuple):
    """Separate processes, so that no analysis waits for a slower kind."""

    edit: Worker
    file: Worker
    workspace: Worker


class SessionHost(Protocol):
    store: BufferStore
    workers: Workers

    def publish_findings(self, paths: Collection[str]) -> None: ...
    def show_error(self, message: str) -> None: ...
    def show_progress(self, title: str) -> AbstractAsyncContextManager[None]: ...


class CompletedCheck(NamedTuple):
    report: CheckReport
    workspace: Workspace


class Session:
    """Unless it `checks_directory`, it checks only the open files."""

    def __init__(self, host: SessionHost, directory: str, checks_directory: bool) -> None:
        self.directory, self.checks_directory = directory, checks_directory
        self.root = find_root([directory])
        self.files: dict[str, FileFindings] = defaultdict(FileFindings)
        self.revision = 0  # changes with any buffer or file
        self.workspace_check: CompletedCheck | None = None  # of this revision
        self._host = host
        self._disk_revision = 0
        self._revisions_by_path: dict[str, int] = {}  # of the last change to each buffer
        self._last_error = ""
        self._tasks: set[asyncio.Task[object]] = set()
        self._edit_tasks: dict[str, asyncio.Task[None]] = {}
        self._preload_tasks: list[asyncio.Task[None]] = []
        self._workspace_task: asyncio.Task[None] | None = None
        self._file_checks: dict[tuple[str, bool], asyncio.Task[CompletedCheck | None]] = {}
        if checks_directory:  # no edit cancels this check, since it fills the cache
            self._start_task(self._check_workspace(delay=0))

    def open_buffer(self, buffer: Buffer) -> None:
        self.files[buffer.path].baseline = buffer.document
        self._start_revision(buffer.path)
        self._host.publish_findings([buffer.path])
        preload = partial(preload_file, self._create_edit_request(buffer))
        task = self._start_task(self._run_job(self._host.workers.edit, preload))
        self._preload_tasks.append(task)
        self._start_file_check(buffer.path, everything=False)

    def change_buffer(self, buffer: Buffer) -> None:
        self._start_revision(buffer.path)
        while self._preload_tasks:
            self._preload_tasks.pop().cancel()
        self._edit_tasks[buffer.path] = self._start_task(self._analyze_edit(buffer))

    def close_buffer(self, buffer: Buffer) -> None:
        if not self.checks_directory:
            del self.files[buffer.path]
        else:
            self.files[buffer.path].baseline = None
        self._disk_revision += 1  # it may have been saved
        self._start_revision(buffer.path)
        self._host.publish_findings([buffer.path])

    def handle_external_change(self) -> None:
        """A file on disk has changed, or a buffer of another session."""
        self._disk_revision += 1
        self._start_revision(None)

    def cancel_tasks(self) -> None:
        self.revision += 1
        for task in self._tasks:
            task.cancel()

    async def wait_until_idle(self) -> None:
        while pending := [task for task in self._tasks if not task.done()]:
            await asyncio.wait(pending)

    async def wait_for_file_check(
        self, path: str, everything: bool = False, timeout: float | None = None
    ) -> CompletedCheck | None:
        """Return a check of the current text, or None if it fails or the text changes meanwhile."""
        task = self._start_file_check(path, everything)
        if task.done() and (check := task.result()) and self.detect_disk_change(check):
            task = self._start_file_check(path, everything)
        revision = self.revision
        await asyncio.wait([task], timeout=timeout)
        return task.result() if task.done() and revision == self.revision else None

    def has_file_check(self, path: str, everything: bool) -> bool:
        return (path, everything) in self._file_checks

    def detect_disk_change(self, check: CompletedCheck) -> bool:
        """If a closed file is new or has changed since `check`, start a revision.

        Not all clients report that.
        """
        buffers, signatures = self._host.store.buffers, check.report.signatures
        # An input notebook has no signature, and any other one is not analyzed.
        paths = {*signatures, *(p for p in Project(self.root).files if not is_notebook(p))}
        if all(read_signature(path) == signatures.get(path) for path in paths - buffers.keys()):
            return False
        self.handle_external_change()
        return True

    def _start_revision(self, path: str | None) -> None:
        self.revision += 1
        if path:
            self._revisions_by_path[path] = self.revision
            if edit_task := self._edit_tasks.pop(path, None):
                edit_task.cancel()
        for task in filter(None, (self._workspace_task, *self._file_checks.values())):
            task.cancel()
        self.workspace_check, self._file_checks = None, {}
        check = self._check_workspace(_WORKSPACE_CHECK_DELAY_SECONDS)
        self._workspace_task = self._start_task(check)

    def _start_task[R](self, coroutine: Coroutine[object, object, R]) -> asyncio.Task[R]:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _start_file_check(self, path: str, everything: bool) -> asyncio.Task[CompletedCheck | None]:
        key = path, everything
        if key not in self._file_checks:
            self._file_checks[key] = self._start_task(self._check_file(path, everything))
        return self._file_checks[key]

    def _get_contents(self) -> dict[str, str]:
        """An open file outside `directory` may still be imported."""
        buffers = self._host.store.buffers.items()
        return {path: buffer.content for path, buffer in buffers if is_within(path, self.root)}

    def _create_edit_request(self, buffer: Buffer) -> EditRequest:
        baseline = (self.files[buffer.path].baseline or buffer.document).stored.text
        return EditRequest(
            self.root, self._disk_revision, buffer.path, baseline, self._get_contents()
        )

    async def _run_job[R](self, worker: Worker, job: Callable[[], R]) -> R | None:
        """If `job` fails, the findings stay as they are, and the user is told once."""
        try:
            return await worker.run_job(job)
        except InplaceFixError as error:
            message = str(error)
        except Exception as error:
            logger.exception("a job failed")
            message = FileError.from_exception(self.directory, error).cause
        if message != self._last_error:
            self._last_error = message
            self._host.show_error(f"diagnostics are not updated: {message}")
        return None

    async def _analyze_edit(self, buffer: Buffer) -> None:
        path, findings = buffer.path, self.files[buffer.path]
        for is_local in (True, False):
            baseline = findings.baseline
            request = self._create_edit_request(buffer)._replace(is_local=is_local)
            report = await self._run_job(self._host.workers.edit, partial(analyze_edit, request))
            if isinstance(report, FileError):
                findings.problems = [report]
            elif report and findings.baseline is baseline:  # else a check has overtaken it
                workspace = create_workspace(self.root, report.sources)
                tracked = group_by_path(report.findings, workspace)[path]
                findings.apply_edit(Locator(self._host.store), tracked, report, is_local)
            others = (other for other, each in self.files.items() if each.involves_path(path))
            self._host.publish_findings({path, *others})
            if not isinstance(report, EditReport):
                break
        await asyncio.sleep(_FILE_CHECK_DELAY_SECONDS)
        self._start_file_check(path, everything=False)

    async def _check_file(self, path: str, everything: bool) -> CompletedCheck | None:
        job = partial(check_file, self.root, path, self._get_contents(), everything)
        if not (report := await self._run_job(self._host.workers.file, job)):
            return None
        check = CompletedCheck(report, create_workspace(self.root, report.sources))
        if not everything:
            tracked = group_by_path((p.finding for p in report.plan.proposals), check.workspace)
            if self.workspace_check is None:
                # A file that does not parse is a problem only for a check that has it as input.
                failed_paths = {p for p, findings in self.files.items() if findings.problems}
                failed_paths = failed_paths - {path} | {p.path for p in report.problems}
                locator = Locator(self._host.store)
                self.files[path].apply_file_check(locator, tracked[path], failed_paths)
                self._record_check(path, report)
                self._host.publish_findings([path])
        return check

    async def _check_workspace(self, delay: float) -> None:
        await asyncio.sleep(delay)
        revision, contents = self.revision, self._get_contents()
        paths = [path for path in contents if path in self.files and self.files[path].baseline]
        paths += [self.directory] if self.checks_directory else []
        if not paths:
            return
        async with self._host.show_progress("inplace-fix: checking"):
            job = partial(check_workspace, self.root, paths, contents, self.checks_directory)
            worker, start_time = self._host.workers.workspace, time.monotonic()
            if report := await self._run_job(worker, job):
                if time.monotonic() - start_time > _LONG_CHECK_SECONDS:
                    worker.stop_process()
                self._apply_workspace_check(report, revision)

    def _apply_workspace_check(self, report: CheckReport, revision: int) -> None:
        check = CompletedCheck(report, create_workspace(self.root, report.sources))
        if revision == self.revision:
            self.workspace_check, self._last_error = check, ""
        tracked = group_by_path((p.finding for p in report.plan.proposals), check.workspace)
        failed_paths = {problem.path for problem in report.problems}
        paths = {*self.files, *tracked, *failed_paths}
        paths = {path for path in paths if self._revisions_by_path.get(path, 0) <= revision}
        locator = Locator(self._host.store)
        for path in paths:
            self.files[path].apply_check(locator, tracked[path], failed_paths)
            self._record_check(path, report)
        self._host.publish_findings(paths)

    def _record_check(self, path: str, report: CheckReport) -> None:
        findings = self.files[path]
        findings.problems = [problem for problem in report.problems if problem.path == path]
        if findings.baseline and not findings.problems:
            findings.baseline = self._host.store.buffers[path].document
