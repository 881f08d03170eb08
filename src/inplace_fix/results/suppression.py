"""Apply the settings and `# inplace-fix: ignore[name]` comments to findings and fixes."""

import io
import re
import tokenize
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from inplace_fix.settings import SELECTABLE_NAMES, SelectableName, Settings, describe_unknown_name
from inplace_fix.workspace.files import Workspace
from inplace_fix_analysis.findings import Finding
from inplace_fix_analysis.source import Source, Span
from inplace_fix_codemods.edits import Edit
from inplace_fix_codemods.fixes import Fix
from inplace_fix_codemods.plan import Plan, Proposal, SkippedWrite

_DIRECTIVE = re.compile(r"#\s*inplace-fix\s*:\s*ignore(?![\w-])\s*(?:\[([^\]]*)\]?)?")


class _CommentedLine(NamedTuple):
    number: int
    scope: range  # the lines to which `comment` applies
    comment: str


class _Directive(NamedTuple):
    line: int
    scope: range
    names: tuple[str, ...] | None  # None matches every rule and rewrite


class SuppressionFilter:
    def __init__(self, workspace: Workspace, settings: Settings) -> None:
        self.workspace = workspace
        self.settings = settings
        self._directives: dict[str, list[_Directive]] = {}

    def is_finding_enabled(self, finding: Finding) -> bool:
        return self._is_enabled_at(finding, finding.rule)

    def has_ignore_comment(self, span: Span) -> bool:
        """`--all` skips a write that has an ignore comment, whichever names it lists."""
        return bool(self._find_directives(span.path, set(range(span.line, span.end_line + 1))))

    def filter_plan(self, plan: Plan) -> Plan:
        """Return `plan` without disabled items, and without fixes that a notebook rejects."""
        enabled = (p for p in plan.proposals if self.is_finding_enabled(p.finding))
        proposals = map(self._filter_proposal, enabled)
        rewrites, skipped_writes = [], list(plan.skipped_writes)
        for fix in plan.rewrites:
            if self._is_fix_enabled(fix):
                rewrites.append(fix)
            else:
                span = self.workspace.get_fix_line(fix)
                skipped_writes.append(SkippedWrite(span, self._describe_rejection(fix)))
        return Plan(tuple(proposals), tuple(rewrites), tuple(skipped_writes))

    def describe_unknown_names(self) -> Iterator[str]:
        """Yield a note for each unknown name in the ignore comments that were read."""
        for path, directives in sorted(self._directives.items()):
            for line, _, names in directives:
                location = self.workspace.locate_span(Span(path, line, 0, line, 0))
                for name in names or ():
                    if name not in SELECTABLE_NAMES:
                        yield f"{location.file_and_line}: {describe_unknown_name(name)}"

    def _filter_proposal(self, proposal: Proposal) -> Proposal:
        fixes = (
            fix for fix in proposal.fixes if self._is_enabled_at(proposal.finding, fix.rewrite)
        )
        filtered = replace(proposal, fixes=tuple(filter(self._is_fix_enabled, fixes)))
        if proposal.safe_fix and not filtered.safe_fix:
            return replace(filtered, why_no_safe_fix=self._describe_rejection(proposal.safe_fix))
        return filtered

    def _describe_rejection(self, fix: Fix) -> str:
        is_applicable = self.workspace.accepts_fix(fix)
        reason = "is disabled here" if is_applicable else "would edit a magic or join cells"
        return f"{fix.rewrite.value} {reason}"

    def _is_enabled_at(self, finding: Finding, name: SelectableName) -> bool:
        lines = {finding.line, *range(finding.span.line, finding.span.end_line + 1)}
        return self._is_enabled_on_lines(name, finding.path, lines)

    def _is_fix_enabled(self, fix: Fix) -> bool:
        return self.workspace.accepts_fix(fix) and all(
            self._is_enabled_on_lines(fix.rewrite, edit.path, self._get_replaced_lines(edit))
            for edit in fix.edits
        )

    def _get_replaced_lines(self, edit: Edit) -> set[int]:
        source = self.workspace.get_document(edit.path).source
        last = source.get_line_at(max(edit.end - 1, edit.start))
        inserts_lines = edit.start == edit.end and edit.text.endswith(("\n", "\r"))
        return set() if inserts_lines else set(range(source.get_line_at(edit.start), last + 1))

    def _is_enabled_on_lines(self, name: SelectableName, path: str, lines: set[int]) -> bool:
        if not self.settings.is_enabled(name) or self.settings.is_ignored_in_file(path, name):
            return False
        directives = self._find_directives(path, lines)
        return not any(names is None or name.value in names for *_, names in directives)

    def _find_directives(self, path: str, lines: set[int]) -> list[_Directive]:
        if path not in self._directives:
            self._directives[path] = _read_directives(self.workspace.get_document(path).source)
        return [d for d in self._directives[path] if not lines.isdisjoint(d.scope)]


def create_ignore_comment(source: Source, line: int, name: SelectableName) -> Edit:
    """Return the edit that appends a comment which disables `name` on `line`."""
    last = next((c.number for c in _iterate_line_comments(source) if c.number >= line), line)
    end = source.get_offset(last) + len(source.lines[last - 1].rstrip("\r\n"))
    return Edit(source.path, end, end, f"  # inplace-fix: ignore[{name.value}]")


def _read_directives(source: Source) -> list[_Directive]:
    if "inplace-fix" not in source.text:
        return []
    return [
        _Directive(
            line.number,
            line.scope,
            None if match[1] is None else tuple(match[1].replace(",", " ").split()),
        )
        for line in _iterate_line_comments(source)
        for match in _DIRECTIVE.finditer(line.comment)
    ]


def _iterate_line_comments(source: Source) -> Iterator[_CommentedLine]:
    """Yield each line that a comment can end: one that no backslash or string continues.

    A formatter that wraps a line moves its comment. The scope of a comment is therefore the whole
    statement, unless a line of it ends with a comma, as in a list of layers. There it is the line,
    extended back to the opening bracket if the line starts with a closing one.
    """
    first, comment, previous_type, has_item_lines = 1, "", tokenize.NL, False
    opening_lines: list[int] = []  # for each open bracket, the first line of its scope
    lines: list[_CommentedLine] = []  # of the current statement
    with suppress(tokenize.TokenError, SyntaxError, IndexError):
        for token in tokenize.generate_tokens(io.StringIO(source.text, newline=None).readline):
            kind, number = token.exact_type, token.start[0]
            if kind == tokenize.COMMENT:
                comment = token.string
                continue
            if kind in (tokenize.LPAR, tokenize.LSQB, tokenize.LBRACE):
                opening_lines.append(first)
            elif kind in (tokenize.RPAR, tokenize.RSQB, tokenize.RBRACE):
                opening_line = opening_lines.pop()
                first = opening_line if previous_type == tokenize.NL else first
            elif kind in (tokenize.NL, tokenize.NEWLINE):
                lines.append(_CommentedLine(number, range(first, number + 1), comment))
                has_item_lines |= previous_type == tokenize.COMMA
                first, comment = number + 1, ""
                if not opening_lines:
                    statement = range(lines[0].scope.start, number + 1)
                    yield from (
                        lines
                        if has_item_lines
                        else (each._replace(scope=statement) for each in lines)
                    )
                    lines, has_item_lines = [], False
            previous_type = kind
