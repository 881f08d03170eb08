"""Quick fixes, fix-all, ignore comments and `--all` rewrites."""

import asyncio
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lsprotocol import types
from pygls.exceptions import JsonRpcContentModified

from inplace_fix.results.suppression import create_ignore_comment
from inplace_fix.server.buffers import Buffer, BufferStore
from inplace_fix.server.check_job import read_text
from inplace_fix.server.diagnostics import SOURCE_NAME, create_diagnostic
from inplace_fix.server.finding_store import TrackedFinding, create_workspace
from inplace_fix.server.locations import Locator
from inplace_fix.server.session import CompletedCheck, Session
from inplace_fix.text_formatting import escape_control_characters
from inplace_fix.workspace.files import Workspace
from inplace_fix_analysis.source import Span
from inplace_fix_codemods.edits import Edit
from inplace_fix_codemods.fixes import Fix

QUICK_FIX = types.CodeActionKind.QuickFix.value
FIX_ALL = f"source.fixAll.{SOURCE_NAME}"
REWRITE = f"refactor.rewrite.{SOURCE_NAME}"


class PlannedAction(NamedTuple):
    """An action without its `edit`, which can be computed only while `revision` is current."""

    action: types.CodeAction
    session: Session
    revision: int
    workspace: Workspace
    fixes: Sequence[Fix] = ()
    comments: Sequence[Edit] = ()
    check: CompletedCheck | None = None  # that proved `fixes`


class ActionFinder:
    """Finds the actions for one request. Every fix comes from a check of the current text."""

    def __init__(
        self, store: BufferStore, session: Session, buffer: Buffer, params: types.CodeActionParams
    ) -> None:
        self._session, self._buffer, self._params = session, buffer, params
        self._revision, self._locator = session.revision, Locator(store)
        self._store = store
        self._is_automatic = params.context.trigger_kind == types.CodeActionTriggerKind.Automatic

    async def find_actions(self) -> list[PlannedAction]:
        session, path = self._session, self._buffer.path
        # An editor asks after each cursor movement, which must not start or wait for an analysis.
        needs_check = not self._is_automatic or self._params.context.only or self._select_findings()
        check = await session.wait_for_file_check(path) if needs_check else None
        if check is None:
            return []
        self._revision, self._locator = session.revision, Locator(self._store)
        actions = [*self._create_quick_fixes(check)] if self._is_requested(QUICK_FIX) else []
        if check.report.fixes and self._is_requested(FIX_ALL):
            action = types.CodeAction("Apply all safe fixes (inplace-fix)", FIX_ALL)
            actions.append(self._plan_fixes(action, check, check.report.fixes))
        is_on_write = any(self._is_selected(check.workspace, span) for span in check.report.writes)
        if is_on_write and not self._is_automatic and self._is_requested(REWRITE):
            if rewrites := await session.wait_for_file_check(path, everything=True):
                actions += self._create_rewrites(rewrites)
        return actions if session.revision == self._revision else []

    def _is_requested(self, kind: str) -> bool:
        only = self._params.context.only
        return not only or any(f"{kind}.".startswith(f"{prefix}.") for prefix in only)

    def _is_selected(self, workspace: Workspace, span: Span) -> bool:
        """Whether `span` shares a line with the requested range."""
        location, selection = self._locator.locate_span(workspace, span), self._params.range
        return (
            location is not None
            and location.uri == self._params.text_document.uri
            and location.range.start.line <= selection.end.line
            and selection.start.line <= location.range.end.line
        )

    def _select_findings(self) -> list[TrackedFinding]:
        findings = self._session.files[self._buffer.path].list_findings(self._locator)
        return [each for each in findings if self._is_selected(each.workspace, each.finding.span)]

    def _create_quick_fixes(self, file_check: CompletedCheck) -> Iterator[PlannedAction]:
        # Only the check of the workspace has the fixes that edit another file.
        check = self._session.workspace_check or file_check
        proposals = {p.finding: p for p in check.report.plan.proposals}
        offered: set[Fix] = set()
        for tracked in self._select_findings():
            located = create_diagnostic(self._locator, tracked)
            diagnostics = [located[1]] if located else None
            proposal = proposals.get(tracked.finding)
            for fix in proposal.fixes if proposal else ():
                if fix not in offered:
                    offered.add(fix)
                    is_preferred = proposal is not None and fix == proposal.safe_fix
                    action = types.CodeAction(
                        _format_title(fix), QUICK_FIX, diagnostics, is_preferred
                    )
                    yield self._plan_fixes(action, check, [fix])
            yield from self._create_ignore_action(tracked, diagnostics)

    def _create_ignore_action(
        self, tracked: TrackedFinding, diagnostics: list[types.Diagnostic] | None
    ) -> Iterator[PlannedAction]:
        document, (rule, line) = self._buffer.document, tracked.compute_key(self._locator)
        if self._session.files[self._buffer.path].problems:
            return
        comment = create_ignore_comment(document.source, line, rule)
        if document.accepts_edit(comment):
            action = types.CodeAction(f"Ignore {rule.value} on this line", QUICK_FIX, diagnostics)
            workspace = create_workspace(self._session.root, {comment.path: document.stored})
            yield PlannedAction(action, self._session, self._revision, workspace, (), [comment])

    def _create_rewrites(self, check: CompletedCheck) -> Iterator[PlannedAction]:
        for fix in check.report.plan.rewrites:
            if self._is_selected(check.workspace, check.workspace.get_fix_line(fix)):
                yield self._plan_fixes(types.CodeAction(_format_title(fix), REWRITE), check, [fix])

    def _plan_fixes(
        self, action: types.CodeAction, check: CompletedCheck, fixes: Sequence[Fix]
    ) -> PlannedAction:
        workspace = check.workspace
        return PlannedAction(action, self._session, self._revision, workspace, fixes, (), check)


def _format_title(fix: Fix) -> str:
    title = f"{fix.description[:1].upper()}{fix.description[1:]} ({fix.rewrite.value})"
    return escape_control_characters(
        title if fix.safe else f"Unsafe: {title}. Changes: {fix.changes}"
    )


async def compute_edit(
    store: BufferStore, planned: PlannedAction, use_versions: bool
) -> types.WorkspaceEdit:
    """Raises `JsonRpcContentModified` if any file has changed since the action was planned."""
    # This may launch the project's formatter.
    diffs = await asyncio.to_thread(
        planned.workspace.compute_diffs, planned.fixes, planned.comments
    )

    def get_current_text(path: str) -> str | None:
        return store.buffers[path].content if path in store.buffers else read_text(path)

    if (
        planned.revision != planned.session.revision
        or (planned.check and planned.session.detect_disk_change(planned.check))
        or any(diff.source.text != get_current_text(diff.path) for diff in diffs)
    ):
        raise JsonRpcContentModified("the code has changed since this action was offered")
    changes = list(Locator(store).convert_diffs(diffs))
    if not use_versions:
        return types.WorkspaceEdit(changes={item.uri: edits for item, edits in changes})
    return types.WorkspaceEdit(
        document_changes=[
            types.TextDocumentEdit(
                types.OptionalVersionedTextDocumentIdentifier(item.uri, item.version), edits
            )
            for item, edits in changes
        ]
    )
