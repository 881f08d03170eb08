"""Convert findings to LSP diagnostics."""

from lsprotocol import types

from inplace_fix.reports.related_notes import format_related_note
from inplace_fix.server.finding_store import TrackedFinding
from inplace_fix.server.locations import Locator
from inplace_fix.text_formatting import escape_control_characters
from inplace_fix_analysis.findings import FileError, Severity

SOURCE_NAME = "inplace-fix"
_SEVERITIES = {
    Severity.ERROR: types.DiagnosticSeverity.Error,
    Severity.WARNING: types.DiagnosticSeverity.Warning,
}


def create_diagnostic(
    locator: Locator, tracked: TrackedFinding
) -> tuple[str, types.Diagnostic] | None:
    """Return the diagnostic with the URI of its file or cell."""
    finding, workspace = tracked
    if not (location := locator.locate_span(workspace, finding.span)):
        return None
    related_information = [
        types.DiagnosticRelatedInformation(
            related_location, escape_control_characters(format_related_note(workspace, related))
        )
        for related in finding.related
        if (related_location := locator.locate_span(workspace, related.span))
    ]
    return location.uri, types.Diagnostic(
        location.range,
        escape_control_characters(finding.message),
        _SEVERITIES[finding.severity],
        code=finding.rule.value,
        source=SOURCE_NAME,
        related_information=related_information,
    )


def create_problem_diagnostic(problem: FileError) -> types.Diagnostic:
    start = types.Position(0, 0)
    return types.Diagnostic(
        types.Range(start, start),
        escape_control_characters(f"not checked: {problem.cause}"),
        types.DiagnosticSeverity.Information,
        source=SOURCE_NAME,
    )
