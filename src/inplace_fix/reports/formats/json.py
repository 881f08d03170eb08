"""The complete result as JSON. The keys are public."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace

from inplace_fix.paths import get_relative_path
from inplace_fix.reports.summary import count_fixes_by_rewrite
from inplace_fix.results.result_data import ResultData
from inplace_fix.workspace.files import Workspace
from inplace_fix_analysis.findings import RelatedLocation, Severity
from inplace_fix_codemods.edits import Edit
from inplace_fix_codemods.fixes import Fix, group_edits_by_path
from inplace_fix_codemods.plan import Proposal, SkippedWrite
lazy from inplace_fix.reports.verdict_json import serialize_verdict


def render_report(result: ResultData) -> str:
    workspace = result.workspace
    report: dict[str, object] = {
        "findings": [_serialize_finding(result, proposal) for proposal in result.plan.proposals],
        "errors": [
            {"path": get_relative_path(p.path), "message": p.cause} for p in result.problems
        ],
        "rewrites": [_serialize_fix(result, fix) for fix in result.rewrites],
        "withheld": [
            {**_serialize_fix(result, fix), "reason": reason} for fix, reason in result.withheld
        ],
        "left": [_serialize_write(workspace, write) for write in result.plan.skipped_writes],
        "unresolved": [_serialize_write(workspace, write) for write in result.unresolved_writes],
        "summary": {
            "files": result.files,
            "errors": len(result.get_proposals(Severity.ERROR)),
            "warnings": len(result.get_proposals(Severity.WARNING)),
            "harmless": result.harmless,
            "unresolved": result.unresolved,
            "fixes": count_fixes_by_rewrite(result),
            "notes": result.notes,
        },
    }
    if result.verdict:
        report["verdict"] = serialize_verdict(result.verdict)
    return json.dumps(report, indent=2) + "\n"


def _serialize_finding(result: ResultData, proposal: Proposal) -> dict[str, object]:
    finding = proposal.finding
    return {
        "rule": finding.rule.value,
        "severity": finding.severity.value,
        "message": finding.message,
        **asdict(result.workspace.locate_finding(finding)),
        "related": [_serialize_related(result.workspace, related) for related in finding.related],
        "fixes": [_serialize_fix(result, fix) for fix in proposal.fixes],
        "why_no_safe_fix": proposal.why_no_safe_fix,
        "fixed": result.is_fixed(proposal),
    }


def _serialize_write(workspace: Workspace, write: SkippedWrite) -> dict[str, object]:
    return {**asdict(workspace.locate_span(write.span)), "reason": write.reason}


def _serialize_related(workspace: Workspace, related: RelatedLocation) -> dict[str, object]:
    return {
        "role": related.role.value,
        "note": related.note,
        **asdict(workspace.locate_span(related.span)),
        "calls": [asdict(workspace.locate_span(call)) for call in related.calls],
    }


def _serialize_fix(result: ResultData, fix: Fix) -> dict[str, object]:
    return {
        "rewrite": fix.rewrite.value,
        "description": fix.description,
        "safe": fix.safe,
        "changes": fix.changes,
        "applied": fix in result.written,
        "edits": [_serialize_edit(result.workspace, edit) for edit in _format_edits(result, fix)],
    }


def _format_edits(result: ResultData, fix: Fix) -> Sequence[Edit]:
    """A formatted edit replaces whole lines, and must not overlap another fix's edit there."""
    by_path = group_edits_by_path([fix]).items()
    edits = [*result.workspace.format_edits(path, edits) for path, edits in by_path]
    if set(edits) == set(fix.edits):
        return fix.edits
    others = (other for other in result.fixes if other != fix and not other.collides_with(fix))
    return fix.edits if replace(fix, edits=tuple(edits)).collides_with(*others) else edits


def _serialize_edit(workspace: Workspace, edit: Edit) -> dict[str, object]:
    location = workspace.get_document(edit.path).locate_range(edit.start, edit.end)
    return {**asdict(location), "text": edit.text}
