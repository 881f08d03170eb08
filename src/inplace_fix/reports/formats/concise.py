"""One line per finding and pending rewrite, for editors and grep."""

from inplace_fix.reports.formats.text import format_rewrite_title, format_title
from inplace_fix.reports.summary import format_summary
from inplace_fix.results.result_data import ResultData
from inplace_fix.text_formatting import escape_control_characters


def render_report(result: ResultData) -> str:
    lines = []
    for proposal in result.plan.proposals:
        finding = proposal.finding
        location = escape_control_characters(str(result.workspace.locate_finding(finding)))
        message = escape_control_characters(finding.message)
        state = " (fixed)" if result.is_fixed(proposal) else ""
        lines.append(f"{location}: {format_title(finding)} {message}{state}")
    for fix in result.pending_rewrites:
        location = str(result.workspace.locate_span(result.workspace.get_fix_line(fix)))
        message = escape_control_characters(fix.description)
        lines.append(
            f"{escape_control_characters(location)}: {format_rewrite_title(fix)} {message}"
        )
    return "\n".join([*lines, *format_summary(result), ""])
