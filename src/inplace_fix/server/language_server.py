"""The state of the server: its buffers, sessions and workers, and what it has published."""

import asyncio
import os
import uuid
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from lsprotocol import types
from pygls.capabilities import get_capability  # type: ignore[attr-defined]
from pygls.lsp.server import LanguageServer
from pygls.workspace import PositionCodec

from inplace_fix.paths import is_within
from inplace_fix.server.buffers import Buffer, BufferStore
from inplace_fix.server.code_actions import PlannedAction
from inplace_fix.server.diagnostics import SOURCE_NAME, create_diagnostic, create_problem_diagnostic
from inplace_fix.server.locations import Locator
from inplace_fix.server.session import Session, Workers
from inplace_fix.server.worker import Worker
from inplace_fix.workspace.discovery import find_root

_PROGRESS_DELAY_SECONDS = 1.0  # a shorter check shows no progress
_NOTEBOOK_SYNC = types.NotebookDocumentSyncOptions(
    [types.NotebookDocumentFilterWithNotebook("jupyter-notebook")]
)

type _Publication = tuple[int | None, list[types.Diagnostic]]  # with the document's version


class InplaceFixServer(LanguageServer):
    def __init__(self) -> None:
        super().__init__(
            SOURCE_NAME, version("inplace-fix"), types.TextDocumentSyncKind.Full, _NOTEBOOK_SYNC
        )
        self.store = BufferStore(PositionCodec(), os.path.realpath(os.curdir))
        self.workers = Workers(
            edit=Worker(cancel_timeout=2, niceness=0),
            file=Worker(cancel_timeout=10, niceness=0),
            workspace=Worker(cancel_timeout=10, niceness=10),
        )
        self.sessions: list[Session] = []
        self.planned_actions: dict[str, PlannedAction] = {}  # of recent requests, by `data`
        self._sessions_by_path: dict[str, Session] = {}  # of each buffer
        self._published: dict[str, dict[str, _Publication]] = {}  # by path, then by URI

    def get_client_capability(self, name: str) -> Any:
        return get_capability(self.client_capabilities, name)

    def find_document(self, uri: str) -> tuple[Session, Buffer] | None:
        buffer = self.store.find_buffer(uri)
        return (self._sessions_by_path[buffer.path], buffer) if buffer else None

    def set_directories(self, directories: Collection[str]) -> None:
        """Start a session for each of `directories`, and stop all others."""
        kept = {s.directory: s for s in self.sessions if s.checks_directory}
        previous = self.sessions
        self.sessions = [kept.get(d) or Session(self, d, True) for d in dict.fromkeys(directories)]
        for session in previous:
            if session not in self.sessions:
                session.cancel_tasks()
        for path, buffer in self.store.buffers.items():
            if self._sessions_by_path[path] not in self.sessions:
                self.handle_open(buffer)
        self.publish_findings(list(self._published))

    def handle_open(self, buffer: Buffer | None) -> None:
        if buffer:
            session = self._sessions_by_path[buffer.path] = self._find_session(buffer.path)
            session.open_buffer(buffer)
            self.invalidate_sessions([buffer.path], session)

    def handle_change(self, buffer: Buffer | None) -> None:
        if buffer:
            self._sessions_by_path[buffer.path].change_buffer(buffer)
            self.invalidate_sessions([buffer.path], self._sessions_by_path[buffer.path])

    def handle_close(self, buffer: Buffer | None) -> None:
        if not buffer:
            return
        session = self._sessions_by_path.pop(buffer.path)
        session.close_buffer(buffer)
        self.invalidate_sessions([buffer.path], session)
        if not session.checks_directory and session not in self._sessions_by_path.values():
            session.cancel_tasks()
            self.sessions.remove(session)
            self.publish_findings(session.files)

    def invalidate_sessions(self, paths: Collection[str], owner: Session | None = None) -> None:
        """Sessions other than the `owner` of `paths` may import them."""
        self.planned_actions.clear()
        for session in self.sessions:
            if session is not owner and any(is_within(path, session.root) for path in paths):
                session.handle_external_change()

    def stop_analysis(self) -> None:
        for session in self.sessions:
            session.cancel_tasks()
        for worker in self.workers:
            worker.stop_process()

    def publish_findings(self, paths: Collection[str]) -> None:
        """Send the diagnostics of each document that has a new version or new diagnostics."""
        locator = Locator(self.store)
        for path in paths:
            previous = self._published.pop(path, {})
            current: dict[str, _Publication] = {
                item.uri: (item.version, []) for item in locator.list_items(path) if item.is_python
            }
            for uri, diagnostic in self._iterate_diagnostics(locator, path):
                if diagnostic not in current.setdefault(uri, (None, []))[1]:
                    current[uri][1].append(diagnostic)
            current = {uri: each for uri, each in current.items() if each != (None, [])}
            cleared: dict[str, _Publication] = dict.fromkeys(previous, (None, []))
            for uri, publication in (cleared | current).items():
                if publication != previous.get(uri):
                    params = types.PublishDiagnosticsParams(uri, publication[1], publication[0])
                    self.text_document_publish_diagnostics(params)
            if current:
                self._published[path] = current

    def show_error(self, message: str) -> None:
        params = types.ShowMessageParams(types.MessageType.Error, f"{SOURCE_NAME}: {message}")
        self.window_show_message(params)

    @asynccontextmanager
    async def show_progress(self, title: str) -> AsyncIterator[None]:
        async def report_until_cancelled() -> None:
            await asyncio.sleep(_PROGRESS_DELAY_SECONDS)
            token, progress = str(uuid.uuid4()), self.work_done_progress
            await asyncio.shield(progress.create_async(token))
            progress.begin(token, types.WorkDoneProgressBegin(title))
            try:
                await asyncio.Future()
            finally:
                progress.end(token, types.WorkDoneProgressEnd())

        is_supported = self.get_client_capability("window.work_done_progress")
        task = asyncio.create_task(report_until_cancelled()) if is_supported else None
        try:
            yield
        finally:
            if task:
                task.cancel()

    def _find_session(self, path: str) -> Session:
        """Return that of the innermost workspace directory, or else one for the file's project."""
        enclosing = [
            s for s in self.sessions if s.checks_directory and is_within(path, s.directory)
        ]
        if enclosing:
            return max(enclosing, key=lambda session: len(session.directory))
        root = find_root([path])
        for session in self.sessions:
            if session.directory == root:
                return session
        self.sessions.append(Session(self, root, checks_directory=False))
        return self.sessions[-1]

    def _iterate_diagnostics(
        self, locator: Locator, path: str
    ) -> Iterator[tuple[str, types.Diagnostic]]:
        for findings in (s.files[path] for s in self.sessions if path in s.files):
            diagnostics = (create_diagnostic(locator, t) for t in findings.list_findings(locator))
            yield from filter(None, diagnostics)
            for item in [item for item in locator.list_items(path) if item.is_python][:1]:
                yield from ((item.uri, create_problem_diagnostic(p)) for p in findings.problems)
