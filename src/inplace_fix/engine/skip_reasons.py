"""Log why a write was not reported or not rewritten. `--verbose` prints these records."""

import logging
from collections.abc import Collection, Mapping

from inplace_fix.results.result_data import ResultData
from inplace_fix.results.suppression import SuppressionFilter
from inplace_fix.workspace.files import Workspace
from inplace_fix_analysis.driver.project_result import Analysis
from inplace_fix_analysis.findings import Finding, Severity
from inplace_fix_analysis.source import Span
from inplace_fix_analysis.write_facts import Blocker, WriteFacts
from inplace_fix_codemods.fixes import Fix

logger = logging.getLogger(__name__)

_PARTIAL_FIX = "its function has another error without a fix"
_OVERLAPPING_FIX = "its fix overlaps another one; run again after --write"


def log_skip_reason(workspace: Workspace, span: Span, action: str, reason: str) -> None:
    if logger.isEnabledFor(logging.INFO):  # locating a span reads its file
        logger.info("%s: not %s: %s", workspace.locate_span(span), action, reason)


def log_unreported_writes(
    analysis: Analysis,
    paths: Collection[str],
    reportable_findings: Collection[Finding],
    unresolved: Mapping[Span, str],
    suppression: SuppressionFilter,
    everything: bool,
) -> None:
    """Log the omitted findings, and the writes in `paths` that have no finding."""
    workspace = suppression.workspace
    for finding in analysis.findings:
        if finding not in reportable_findings:
            log_skip_reason(workspace, finding.span, "reported", "its file was not requested")
        elif not suppression.is_finding_enabled(finding):
            reason = f"{finding.rule.value} is disabled by a setting, an option or a comment"
            log_skip_reason(workspace, finding.span, "reported", reason)
    reported_spans = {span for finding in analysis.findings for span in finding.writes}
    for span, facts in sorted(analysis.writes.items()):
        if span.path not in paths or span in reported_spans:
            continue
        reason = f"unresolved: {unresolved[span]}" if span in unresolved else describe_write(facts)
        if facts.is_intentional or not facts.is_differentiable:
            action = "reported" if everything else "reported or rewritten"  # the plan lists it
            log_skip_reason(workspace, span, action, reason)
            continue
        log_skip_reason(workspace, span, "reported", reason)
        if not everything:
            log_skip_reason(workspace, span, "rewritten", "it has no finding, and --all is off")
        elif suppression.has_ignore_comment(span):
            log_skip_reason(workspace, span, "rewritten", "its line has an ignore comment")
    for span in sorted(unresolved.keys() - analysis.writes.keys()):
        log_skip_reason(workspace, span, "reported", f"unresolved: {unresolved[span]}")


def log_unapplied_fixes(
    result: ResultData, partial_fixes: Collection[Fix], fixes_warnings: bool
) -> None:
    """Log each finding and `--all` candidate in `result.plan` that `result.fixes` omits."""
    workspace = result.workspace
    for proposal in result.plan.proposals:
        if result.get_chosen_fix(proposal):
            continue
        if any(fix in partial_fixes for fix in proposal.fixes):
            reason = _PARTIAL_FIX
        elif not proposal.safe_fix:
            reason = f"no safe fix: {proposal.why_no_safe_fix or 'no safe rewrite applies'}"
        elif proposal.finding.severity is Severity.WARNING and not fixes_warnings:
            reason = "a warning is fixed only with --all or --unsafe-fixes"
        else:
            reason = _OVERLAPPING_FIX
        log_skip_reason(workspace, proposal.finding.span, "rewritten", reason)
    for skipped_write in result.plan.skipped_writes:
        log_skip_reason(workspace, skipped_write.span, "rewritten", skipped_write.reason)
    for fix in result.plan.rewrites:
        if not result.is_chosen(fix):
            reason = _PARTIAL_FIX if fix in partial_fixes else _OVERLAPPING_FIX
            log_skip_reason(workspace, workspace.get_fix_line(fix), "rewritten", reason)


def describe_write(facts: WriteFacts) -> str:
    if facts.is_intentional:
        return "it updates state, or runs with gradient recording off"
    if facts.is_discrete:
        return Blocker.DISCRETE
    if not facts.is_differentiable:
        return "its target is not known to be part of an autograd graph"
    return "it breaks no rule on the analyzed paths"
