"""The errors that a function shows by itself, which an editor can display within milliseconds."""

from inplace_fix_analysis.checks.context import CheckContext
from inplace_fix_analysis.checks.path_feasibility import GraphSearch
from inplace_fix_analysis.checks.registry import CHECKS
from inplace_fix_analysis.domain.policy import AnalysisPolicy
from inplace_fix_analysis.driver.entry_setup import create_state, execute_entry_point
from inplace_fix_analysis.driver.package_passes import drop_package_events
from inplace_fix_analysis.findings import Finding, Severity, merge_findings
from inplace_fix_analysis.project.database import Project
from inplace_fix_analysis.project.entry_points import EntryCode

_POLICY = AnalysisPolicy(
    is_precise=False, is_prepass=True, stops_at_write=False, inlined_lines=frozenset()
)


def find_local_errors(project: Project, code: EntryCode) -> list[Finding]:
    """No constructor runs and no call is inlined, so an empty result proves nothing."""
    if code.has_no_grad_name:
        return []
    state = create_state(project, code.entry, _POLICY)
    execute_entry_point(state, code.entry)
    drop_package_events(state)
    context = CheckContext(state, code.entry, GraphSearch(state.conditions))
    findings = merge_findings(finding for check in CHECKS for finding in check(context))
    return [finding for finding in findings if finding.severity is Severity.ERROR]
