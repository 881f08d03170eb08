"""Call the registered rewrites to generate the candidate fixes for a fault."""

from collections.abc import Iterator
from dataclasses import replace

from inplace_fix_analysis.ast_utils import (
    expects_inplace_error,
    find_guarding_statements,
    swallows_torch_errors,
)
from inplace_fix_analysis.driver.project_result import Analysis
from inplace_fix_analysis.findings import Finding, Role, Severity
from inplace_fix_analysis.project.database import Project
from inplace_fix_analysis.rules import Rule
from inplace_fix_analysis.write_facts import Blocker, StepFacts
from inplace_fix_codemods.edits import Candidate, merge_candidates
from inplace_fix_codemods.fixes import Fix, Rewrite
from inplace_fix_codemods.node_context import NodeLocation, WriteContext
from inplace_fix_codemods.registry import Registration
from inplace_fix_codemods.request import FixRequest
from inplace_fix_codemods.rewrites import load_rewrites

STALE_GRAPH = "a graph is carried across optimizer steps, so its gradients cannot be intended"
_STALE_GRADIENTS = "each step trains on gradients of the old parameters"


def find_step_facts(finding: Finding, analysis: Analysis) -> StepFacts | None:
    return next((analysis.steps[span] for span in finding.writes if span in analysis.steps), None)


def locate_related(project: Project, finding: Finding, role: Role) -> list[NodeLocation]:
    return [NodeLocation(project, item.span) for item in finding.related if item.role is role]


def create_request(
    project: Project, analysis: Analysis, finding: Finding, allows_promotion: bool = False
) -> FixRequest:
    step = find_step_facts(finding, analysis)
    if step and step.is_stale:
        return FixRequest(project, clone_sites=finding.clone_sites, step=step, has_stale_graph=True)
    has_unknown_callers = finding.severity is Severity.WARNING
    writes = [
        WriteContext(project, span, analysis.writes[span], has_unknown_callers, allows_promotion)
        for span in finding.writes
        if span in analysis.writes
    ]
    return FixRequest(
        project,
        finding.rule,
        locate_related(project, finding, Role.WRITE)[0],
        writes,
        # Rebinding would disconnect a parameter or a buffer from its module.
        can_rebind=not any(write.facts.is_state for write in writes),
        clone_sites=finding.clone_sites,
        origins=locate_related(project, finding, Role.ORIGIN),
        related=finding.related,
        step=step,
        all_writes=analysis.writes,
        finding_lines=analysis.finding_lines.get((finding.rule, finding.path), ()),
    )


def generate_fixes(request: FixRequest) -> Iterator[Fix]:
    """In order of priority. One without `changes` is safe unless its copy hides a write."""
    changes = _STALE_GRADIENTS if request.has_stale_graph else None
    is_rejection_caught = any(write.facts.is_rejection_caught for write in request.writes)
    if is_rejection_caught or _is_backward_error_caught(request):
        changes = "a handler catches the error of this write, and would no longer run"
    for registration in _select_registrations(request):
        if registration.per_write:
            candidates = _rewrite_all_writes(registration, request)
        else:
            candidates = registration.propose(request)
        for candidate in candidates:
            fix = Fix(Rewrite(registration.spec.id), *candidate)
            yield replace(fix, changes=fix.changes or changes)


def _is_backward_error_caught(request: FixRequest) -> bool:
    """A caller's catch-all handler does not count: it ends the training, as a crash would."""
    if request.rule is Rule.SILENT_OVERWRITE:
        return False
    for backward in (each for each in request.related if each.role is Role.BACKWARD):
        for span in (backward.span, *backward.calls):
            guards = find_guarding_statements(request.project.get_source(span.path).tree, span)
            is_swallowed = span is backward.span and any(map(swallows_torch_errors, guards))
            if is_swallowed or any(map(expects_inplace_error, guards)):
                return True
    return False


def find_out_of_place_fix(request: FixRequest, write: WriteContext) -> Fix | None:
    """The first candidate of a `per_write` rewrite for `write`."""
    fixes = (
        Fix(Rewrite(registration.spec.id), *candidate)
        for registration in _select_registrations(request)
        if registration.per_write
        for candidate in _rewrite_write(registration, request, write)
    )
    return next(fixes, None)


def _select_registrations(request: FixRequest) -> list[Registration]:
    return [entry for entry in load_rewrites() if not entry.rules or request.rule in entry.rules]


def _rewrite_all_writes(registration: Registration, request: FixRequest) -> Iterator[Candidate]:
    """Apply `registration` to the first write, and any `per_write` rewrite to each other one."""
    if not request.writes:
        return
    first_write, *other_writes = request.writes
    for candidate in _rewrite_write(registration, request, first_write):
        fixes = [find_out_of_place_fix(request, write) for write in other_writes]
        if all(fixes):
            others = [Candidate(fix.description, fix.edits, fix.changes) for fix in fixes if fix]
            yield merge_candidates([candidate, *others])


def _rewrite_write(
    registration: Registration, request: FixRequest, write: WriteContext
) -> Iterator[Candidate]:
    """Applies the condition that `per_write` rewrites share: no other alias observes `write`."""
    facts = write.facts
    if request.can_rebind and (facts.is_tensor or facts.is_certain):
        blocker = write.rewrite_blocker or (None if facts.is_tensor else Blocker.NOT_A_TENSOR)
        for candidate in registration.propose(replace(request, writes=[write])):
            yield candidate._replace(changes=blocker or candidate.changes)
