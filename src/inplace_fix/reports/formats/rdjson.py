"""reviewdog's diagnostic format, with suggestions."""

import json

from inplace_fix.paths import get_relative_path
from inplace_fix.reports.code_hosts import HostedItem, get_stored_region, list_hosted_items
from inplace_fix.reports.markdown import escape_markdown
from inplace_fix.reports.related_notes import format_related_note
from inplace_fix.reports.suggestions import Suggestion, build_suggestions
from inplace_fix.results.result_data import ResultData
from inplace_fix.workspace.files import Workspace
from inplace_fix_analysis.source import Span


def render_report(result: ResultData) -> str:
    unassigned = build_suggestions(result.workspace, [] if result.written else result.fixes)
    diagnostics = []
    for hosted in list_hosted_items(result):
        # A suggestion has no path of its own.
        assigned = [
            s for s in unassigned if hosted.best_fix in s.fixes and s.path == hosted.span.path
        ]
        unassigned = [suggestion for suggestion in unassigned if suggestion not in assigned]
        diagnostics.append(_serialize_diagnostic(result.workspace, hosted, assigned))
    diagnostics += map(_serialize_fix_diagnostic, unassigned)
    report = {"source": {"name": "inplace-fix"}, "diagnostics": diagnostics}
    return json.dumps(report, indent=2) + "\n"


def _serialize_diagnostic(
    workspace: Workspace, hosted: HostedItem, suggestions: list[Suggestion]
) -> dict[str, object]:
    return {
        # reviewdog posts the message as Markdown.
        "message": "\n".join(map(escape_markdown, hosted.message_lines)),
        "location": _serialize_location(workspace, hosted.span),
        "severity": hosted.severity.name if hosted.severity else "INFO",
        "code": {"value": hosted.kind.value},
        "suggestions": list(map(_serialize_suggestion, suggestions)),
        "related_locations": [
            {
                "message": escape_markdown(format_related_note(workspace, related)),
                "location": _serialize_location(workspace, related.span),
            }
            for related in hosted.related
        ],
    }


def _serialize_fix_diagnostic(suggestion: Suggestion) -> dict[str, object]:
    """For a fix in another file than its finding."""
    location = {
        "path": get_relative_path(suggestion.path),
        "range": _serialize_line_range(suggestion),
    }
    return {
        "message": escape_markdown(suggestion.fixes[0].description),
        "location": location,
        "severity": "INFO",
        "code": {"value": suggestion.fixes[0].rewrite.value},
        "suggestions": [_serialize_suggestion(suggestion)],
    }


def _serialize_location(workspace: Workspace, span: Span) -> dict[str, object]:
    region = get_stored_region(workspace, span)
    lines = workspace.get_document(span.path).stored.lines
    start, end = (
        {"line": line, "column": len(lines[line - 1][: column - 1].encode()) + 1}  # in bytes
        for line, column in (region[:2], region[2:])
    )
    return {"path": get_relative_path(span.path), "range": {"start": start, "end": end}}


def _serialize_suggestion(suggestion: Suggestion) -> dict[str, object]:
    return {"range": _serialize_line_range(suggestion), "text": suggestion.text.removesuffix("\n")}


def _serialize_line_range(suggestion: Suggestion) -> dict[str, object]:
    return {"start": {"line": suggestion.lines[0]}, "end": {"line": suggestion.lines[-1]}}
