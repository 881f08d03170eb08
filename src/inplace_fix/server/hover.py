"""The hover on a write: why it is a fault, harmless or unresolved."""

from collections.abc import Iterator
from functools import partial
from operator import itemgetter
from typing import NamedTuple

from lsprotocol import types

from inplace_fix.reports.markdown import escape_markdown
from inplace_fix.reports.related_notes import format_related_note
from inplace_fix.server.finding_store import TrackedFinding
from inplace_fix.server.locations import Locator
from inplace_fix.server.session import CompletedCheck, Session
from inplace_fix.text_formatting import escape_control_characters
from inplace_fix.workspace.files import Workspace
from inplace_fix_analysis.findings import Finding, Role
from inplace_fix_analysis.source import Span

_PENDING = "its file shows no fault, but the check of the workspace has not finished"


class _Explanation(NamedTuple):
    workspace: Workspace
    span: Span
    verdict: str
    reason: str
    details: tuple[str, ...] = ()


def create_hover(
    locator: Locator,
    session: Session,
    path: str,
    check: CompletedCheck | None,
    params: types.HoverParams,
    use_markdown: bool,
) -> types.Hover | None:
    """`check` is that of the file's current text, if it has finished."""
    findings = session.files[path].list_findings(locator)
    explanations = [*_explain_finding(tracked) for tracked in findings]
    explanations += _explain_other_writes(path, check, session.workspace_check) if check else ()
    for explanation in explanations:
        location = locator.locate_span(explanation.workspace, explanation.span)
        if location and location.uri == params.text_document.uri:
            if location.range.start <= params.position <= location.range.end:
                return types.Hover(_format_content(explanation, use_markdown), location.range)
    return None


def _explain_finding(tracked: TrackedFinding) -> Iterator[_Explanation]:
    finding, workspace = tracked
    details = tuple(
        f"{workspace.format_line(related.span)} — {format_related_note(workspace, related)}"
        for related in finding.related
    )
    related_writes = (related.span for related in finding.related if related.role is Role.WRITE)
    for span in dict.fromkeys((finding.span, *finding.writes, *related_writes)):
        if span.path == finding.path:
            yield _Explanation(workspace, span, _format_verdict(finding), finding.message, details)


def _explain_other_writes(
    path: str, check: CompletedCheck, workspace_check: CompletedCheck | None
) -> Iterator[_Explanation]:
    """An inner write comes before the one that contains it."""
    report, workspace = check
    reports = [report, *([workspace_check.report] if workspace_check else [])]
    unresolved = {w.span: w.reason for r in reports for w in r.unresolved if w.span.path == path}
    faults = {span: (f, "ignored ") for f in report.suppressed for span in (f.span, *f.writes)}
    findings = (proposal.finding for each in reports for proposal in each.plan.proposals)
    faults |= {span: (f, "") for f in findings for span in f.writes if span.path == path}
    extents = {span: report.flag_calls.get(span, span) for span in {*report.writes, *faults}}
    for span, extent in sorted(extents.items(), key=itemgetter(1), reverse=True):
        explain = partial(_Explanation, workspace, extent)
        # An entry point that a limit cut short is unresolved as a whole.
        enclosing = [other for other in unresolved if other.contains(span)]
        if span in faults:
            finding, prefix = faults[span]
            yield explain(prefix + _format_verdict(finding), finding.message)
        elif enclosing:
            yield explain("unresolved", unresolved[max(enclosing)])
        elif (reason := report.writes[span]) and workspace_check:
            yield explain("harmless", reason)
        elif reason:
            yield explain("pending", _PENDING)


def _format_verdict(finding: Finding) -> str:
    return f"{finding.severity.value} ({finding.rule.value})"


def _format_content(explanation: _Explanation, use_markdown: bool) -> types.MarkupContent:
    escape = escape_markdown if use_markdown else escape_control_characters
    title = f"inplace-fix: {explanation.verdict}"
    paragraphs = [
        f"**{title}**" if use_markdown else title,
        escape(explanation.reason),
        "\n".join(f"- {escape(detail)}" for detail in explanation.details),
    ]
    kind = types.MarkupKind.Markdown if use_markdown else types.MarkupKind.PlainText
    return types.MarkupContent(kind, "\n\n".join(filter(None, paragraphs)))
