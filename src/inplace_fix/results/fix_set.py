"""Choose which of a plan's fixes to apply."""

import ast
from collections import defaultdict
from collections.abc import Iterator, Sequence

from inplace_fix.workspace.files import Workspace
from inplace_fix_analysis.findings import Finding, Role, Severity
from inplace_fix_analysis.source import Span
from inplace_fix_codemods.edits import Edit
from inplace_fix_codemods.fixes import Fix
from inplace_fix_codemods.plan import Plan
lazy from inplace_fix_analysis.ast_utils import FunctionNode, find_enclosing_statements


class FixSet:
    """Fixes and ignore comments that do not overlap, in insertion order."""

    def __init__(self) -> None:
        self._fixes: dict[Fix, None] = {}
        self.comments: list[Edit] = []
        self._edits: dict[str, list[Edit]] = defaultdict(list)

    def __contains__(self, fix: Fix) -> bool:
        return fix in self._fixes

    def __iter__(self) -> Iterator[Fix]:
        return iter(self._fixes)

    def can_add_fix(self, fix: Fix) -> bool:
        return all(map(self.can_add_edit, fix.edits))

    def can_add_edit(self, edit: Edit) -> bool:
        return not any(edit.collides_with(other) for other in self._edits[edit.path])

    def add_comment(self, comment: Edit) -> None:
        if comment not in self.comments:
            self.comments.append(comment)
            self._edits[comment.path].append(comment)

    def add_fix(self, fix: Fix) -> bool:
        """Return False, and add nothing, if `fix` overlaps an earlier fix or comment."""
        if not self.can_add_fix(fix):
            return False
        self._fixes[fix] = None
        for edit in fix.edits:
            self._edits[edit.path].append(edit)
        return True


def choose_fixes(
    plan: Plan, *, everything: bool = False, unsafe_fixes: bool = False
) -> tuple[Fix, ...]:
    """If fixes overlap, errors take precedence over warnings, and safe fixes over unsafe ones."""
    proposals = [p for p in plan.proposals if p.finding.severity is Severity.ERROR]
    if everything or unsafe_fixes:
        warnings = (p for p in plan.proposals if p.finding.severity is Severity.WARNING)
        proposals += [p for p in warnings if not p.is_off_goal]
    fix_set = FixSet()
    for proposal in proposals:
        if proposal.safe_fix:
            fix_set.add_fix(proposal.safe_fix)
    if unsafe_fixes:
        for proposal in proposals:
            if not proposal.safe_fix and not any(fix in fix_set for fix in proposal.fixes):
                any(fix_set.add_fix(fix) for fix in proposal.fixes)
    if everything:
        for fix in plan.rewrites:
            fix_set.add_fix(fix)
    return tuple(fix_set)


def drop_partial_fixes(workspace: Workspace, plan: Plan, fixes: Sequence[Fix]) -> tuple[Fix, ...]:
    """Return `fixes` without those in a function that would still have an error."""
    chosen = set(fixes)
    errors = [p for p in plan.proposals if p.finding.severity is Severity.ERROR]
    if all(chosen.intersection(proposal.fixes) for proposal in errors):
        return tuple(fixes)

    def find_function(span: Span) -> tuple[str, ast.stmt | None]:
        enclosing_blocks = find_enclosing_statements(workspace.get_source(span.path).tree, span)
        statements = (block[index] for block, index in reversed(enclosing_blocks))
        return span.path, next((s for s in statements if isinstance(s, FunctionNode)), None)

    functions = {p: find_function(_get_write_span(p.finding)) for p in plan.proposals}
    failing: set[object] = set()
    # One fix can cover two functions, so dropping it can leave another function failing.
    while newly_failing := {functions[p] for p in errors if chosen.isdisjoint(p.fixes)} - failing:
        failing |= newly_failing
        chosen -= {fix for p in plan.proposals if functions[p] in failing for fix in p.fixes}
    chosen -= {
        fix for fix in plan.rewrites if find_function(_locate_edit(workspace, fix)) in failing
    }
    return tuple(fix for fix in fixes if fix in chosen)


def _locate_edit(workspace: Workspace, fix: Fix) -> Span:
    """Return an empty span at the first non-blank character of the fix's line."""
    line = workspace.get_fix_line(fix)
    return line._replace(end_column=line.column)


def _get_write_span(finding: Finding) -> Span:
    return next((p.span for p in finding.related if p.role is Role.WRITE), finding.span)
