"""The default report: each finding with its source lines and its fix, in the style of rustc."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

from click import style
lazy from rich.cells import cell_len

from inplace_fix.reports.related_notes import format_related_note
from inplace_fix.reports.summary import format_summary
from inplace_fix.results.result_data import ResultData
from inplace_fix.text_formatting import escape_code_line, escape_control_characters
from inplace_fix.workspace.document import Document, Location
from inplace_fix.workspace.file_diff import FileDiff
from inplace_fix.workspace.files import Workspace
from inplace_fix_analysis.findings import Finding, RelatedLocation, Role, Severity
from inplace_fix_analysis.source import SourceError
from inplace_fix_codemods.edits import Edit
from inplace_fix_codemods.fixes import Fix, group_edits_by_path
from inplace_fix_codemods.plan import Proposal

_SEVERITY_COLORS = {Severity.ERROR: "red", Severity.WARNING: "yellow"}
_SIGN_COLORS = {"-": "red", "+": "green"}


class _Annotation(NamedTuple):
    """A source line with a part of it underlined."""

    location: Location
    text: str
    label: str
    is_primary: bool

    @property
    def file_and_cell(self) -> tuple[str, int | None]:
        return self.location.path, self.location.cell


def render_report(result: ResultData) -> str:
    blocks = [
        "\n".join([*format_finding(result.workspace, p.finding), *_format_fixes(result, p), ""])
        for p in result.plan.proposals
    ]
    for fix in result.pending_rewrites if result.lists_rewrites else ():
        title = f"{format_rewrite_title(fix)}: {escape_control_characters(fix.description)}"
        blocks.append("\n".join([title, *format_fix_diff(result.workspace, fix, 0), ""]))
    return "\n".join([*blocks, *format_summary(result), ""])


def format_title(finding: Finding) -> str:
    color = _SEVERITY_COLORS[finding.severity]
    return style(f"{finding.severity.value}[{finding.rule.value}]", fg=color, bold=True)


def format_rewrite_title(fix: Fix) -> str:
    return style(f"rewrite[{fix.rewrite.value}]", fg="cyan", bold=True)


def format_finding(workspace: Workspace, finding: Finding) -> list[str]:
    color = _SEVERITY_COLORS[finding.severity]
    message = style(escape_control_characters(finding.message), bold=True)
    lines = [f"{format_title(finding)}: {message}"]
    annotations, notes = _build_annotations(workspace, finding)
    width = max(2, *(len(str(annotation.location.line)) for annotation in annotations))
    for index, (_, group) in enumerate(groupby(annotations, lambda a: a.file_and_cell)):
        lines += _format_snippet(list(group), ":::" if index else "-->", width, color)
    return lines + [_format_note(note) for note in notes]


def format_missing_fix_note(proposal: Proposal) -> list[str]:
    """Return no line if an unsafe fix states the same reason."""
    reason = proposal.why_no_safe_fix
    if reason and not proposal.safe_fix and all(fix.changes != reason for fix in proposal.fixes):
        return [_format_note(f"no safe fix: {reason}")]
    return [] if proposal.fixes else [_format_note("no automatic fix")]


def format_fix_description(fix: Fix, verb: str = "fix") -> list[str]:
    kind = verb if fix.safe else f"unsafe {verb}"
    lines = [_format_note(f"{kind} ({fix.rewrite.value}): {fix.description}")]
    if fix.changes is not None:
        lines.append(f"     changes: {escape_control_characters(fix.changes)}")
    return lines


def format_fix_diff(
    workspace: Workspace, fix: Fix, context: int, current_path: str | None = None
) -> list[str]:
    """Return the displayed diff. A single hunk in `current_path` gets no heading."""
    hunks = [
        (workspace.get_document(path), start, rows)
        for path, edits in group_edits_by_path([fix]).items()
        for start, rows in _iterate_displayed_hunks(
            workspace.get_document(path), workspace.format_edits(path, edits), context
        )
    ]
    lines = []
    for document, offset, rows in hunks:
        if len(hunks) > 1 or document.source.path != current_path:
            location = document.locate_range(offset, offset).file_and_line
            lines.append(style(escape_control_characters(location), fg="cyan"))
        lines += [
            style(f"{sign} {escape_code_line(line)}".rstrip(), fg=_SIGN_COLORS.get(sign))
            for sign, line in rows
        ]
    return [f"     {line}" for line in lines]


def _iterate_displayed_hunks(
    document: Document, edits: Sequence[Edit], context: int
) -> Iterator[tuple[int, list[tuple[str, str]]]]:
    """Yield the offset of each hunk's first change, and its rows within the changed cells."""
    diff = FileDiff(document.displayed, tuple(edits))

    def get_cell(offset: int) -> int | None:
        return document.get_cell_and_line(document.source.get_line_at(offset))[0]

    changed_cells = {get_cell(edit.start) for edit in edits}
    for start, rows in diff.iterate_hunks(context):
        lengths = (0 if sign == "+" else len(line) for sign, line in rows)
        offsets = accumulate(lengths, initial=sum(map(len, diff.old_lines[:start])))
        pairs = list(zip(rows, offsets, strict=False))
        first = next(offset for (sign, _), offset in pairs if sign != " ")
        yield first, [row for row, i in pairs if row[0] != " " or get_cell(i) in changed_cells]


def _format_fixes(result: ResultData, proposal: Proposal) -> Iterator[str]:
    chosen = result.get_chosen_fix(proposal)
    yield from format_missing_fix_note(proposal)
    offered = [proposal.safe_fix] if proposal.safe_fix else proposal.fixes
    for fix in [chosen] if chosen else offered:
        yield from format_fix_description(fix, "fix applied" if fix in result.written else "fix")
        yield from format_fix_diff(result.workspace, fix, 0, proposal.finding.path)


def _build_annotations(
    workspace: Workspace, finding: Finding
) -> tuple[list[_Annotation], list[str]]:
    """Return the annotations, the finding's file first, and notes for unreadable locations."""
    primary = next((related for related in finding.related if related.span == finding.span), None)
    primary = primary or RelatedLocation(Role.WRITE, finding.span, "written here")
    annotations, notes = [], []
    for related in dict.fromkeys([primary, *finding.related]):
        try:
            document = workspace.get_document(related.span.path)
            location = document.locate_span(related.span)
            same_calls = related is not primary and related.calls == primary.calls
            text = related.note if same_calls else format_related_note(workspace, related)
        except SourceError:
            notes.append(f"{related.note}: {related.span.path}:{related.span.line}")
            continue
        line = document.displayed.lines[related.span.line - 1]
        annotations.append(_Annotation(location, line, text, related is primary))
    order = [annotation.file_and_cell for annotation in annotations]
    annotations.sort(key=lambda a: (order.index(a.file_and_cell), a.location.line))
    return annotations, notes


def _format_snippet(
    annotations: Sequence[_Annotation], arrow: str, width: int, color: str
) -> Iterator[str]:
    head = next((annotation for annotation in annotations if annotation.is_primary), annotations[0])
    yield f"{_style_gutter(' ' * width + arrow)} {escape_control_characters(str(head.location))}"
    previous = None
    for location, text, note, is_primary in annotations:
        if previous is not None and location.line > previous + 1:
            yield _style_gutter("...")
        if location.line != previous:
            yield f"{_style_gutter(f'{location.line:>{width}} |')} {escape_code_line(text)}"
        previous = location.line
        end = location.end_column - 1 if location.end_line == location.line else len(text)
        indent = _measure_width(text[: location.column - 1])
        underline = ("^" if is_primary else "-") * max(_measure_width(text[:end]) - indent, 1)
        label = f"{underline} {escape_control_characters(note)}"
        marked = style(label, fg=color if is_primary else "blue", bold=True)
        yield f"{_style_gutter(' ' * width + ' |')} {' ' * indent}{marked}"


def _measure_width(code: str) -> int:
    escaped = escape_code_line(code)
    return len(escaped) if escaped.isascii() else cell_len(escaped)  # rich is slow to import


def _format_note(text: str) -> str:
    return f"{_style_gutter('   =')} {escape_control_characters(text)}"


def _style_gutter(text: str) -> str:
    return style(text, fg="blue", bold=True)
