"""Shared by the formats for code hosts: repository paths, stored positions and plain messages."""

import os
from collections.abc import Iterator, Sequence
from itertools import filterfalse
from typing import NamedTuple

from inplace_fix.paths import find_enclosing_checkout, get_relative_path
from inplace_fix.reports.related_notes import format_related_note
from inplace_fix.results.result_data import ResultData
from inplace_fix.text_formatting import escape_control_characters
from inplace_fix.workspace.document import get_line_and_column
from inplace_fix.workspace.files import Workspace
from inplace_fix_analysis.findings import Finding, RelatedLocation, Severity
from inplace_fix_analysis.rules import Rule
from inplace_fix_analysis.source import Source, Span
from inplace_fix_codemods.fixes import Fix, Rewrite
from inplace_fix_codemods.plan import Proposal

_APPLY_HINT = "inplace-fix --all --write applies this rewrite"


class FileRegion(NamedTuple):
    """A range in the stored file: 1-based, in characters, and end-exclusive."""

    line: int
    column: int
    end_line: int
    end_column: int


class HostedItem(NamedTuple):
    """A finding, or a pending rewrite of `--all`."""

    subject: Finding | Fix
    kind: Rule | Rewrite
    severity: Severity | None  # None for a rewrite, which gets each format's lowest level
    span: Span  # extended to the first line of the statement
    region: FileRegion
    repository_path: str
    message_lines: list[str]  # plain text: the message, each related location, and the fix
    related: Sequence[RelatedLocation]
    fixes: Sequence[Fix]
    best_fix: Fix | None


def list_hosted_items(result: ResultData) -> Iterator[HostedItem]:
    """A code host annotates the current code, so fixed findings are omitted."""
    workspace = result.workspace

    def describe_item(span: Span, *lines: str) -> tuple[Span, FileRegion, str, list[str]]:
        region, path = get_stored_region(workspace, span), get_repository_path(workspace, span.path)
        location = workspace.locate_span(span)
        cell = f"cell {location.cell}, line {location.line}: " if location.cell else ""
        message_lines = map(escape_control_characters, (cell + lines[0], *lines[1:]))
        return span, region, path, list(message_lines)

    for proposal in filterfalse(result.is_fixed, result.plan.proposals):
        finding, best_fix = proposal.finding, result.get_best_fix(proposal)
        span = workspace.get_finding_span(finding)
        details = describe_item(span, *_format_message(result, proposal))
        yield HostedItem(
            finding,
            finding.rule,
            finding.severity,
            *details,
            finding.related,
            proposal.fixes,
            best_fix,
        )
    for fix in result.pending_rewrites:
        details = describe_item(workspace.get_fix_line(fix), fix.description, _APPLY_HINT)
        yield HostedItem(fix, fix.rewrite, None, *details, (), (fix,), fix)


def create_region(source: Source, start: int, end: int) -> FileRegion:
    return FileRegion(*get_line_and_column(source, start), *get_line_and_column(source, end))


def get_stored_region(workspace: Workspace, span: Span) -> FileRegion:
    document = workspace.get_document(span.path)
    return create_region(document.stored, *document.get_stored_range(span))


def find_repository_root(workspace: Workspace) -> str:
    """Return the root of the git checkout, or else the working directory."""
    return find_enclosing_checkout(workspace.root) or os.path.realpath(os.curdir)


def get_repository_path(workspace: Workspace, path: str) -> str:
    return get_relative_path(path, find_repository_root(workspace))


def _format_message(result: ResultData, proposal: Proposal) -> Iterator[str]:
    workspace, finding = result.workspace, proposal.finding
    yield finding.message
    for related in finding.related:
        yield f"{workspace.format_line(related.span)}: {format_related_note(workspace, related)}"
    if fix := result.get_best_fix(proposal):
        unsafe = f"unsafe fix: {fix.description}; changes: {fix.changes}"
        yield f"fix: {fix.description}" if fix.safe else unsafe
    elif proposal.why_no_safe_fix:
        yield f"no safe fix: {proposal.why_no_safe_fix}"
