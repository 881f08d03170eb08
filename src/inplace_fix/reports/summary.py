"""The closing lines of a report. They must distinguish "not analyzed" from "no faults"."""

from collections import Counter
from collections.abc import Iterator

from inplace_fix.results.result_data import ResultData
from inplace_fix.text_formatting import escape_control_characters, format_count
from inplace_fix_analysis.findings import Severity
lazy from inplace_fix.reports.verdict import render_verdict_text


def format_summary(result: ResultData) -> list[str]:
    counts = ["; ".join(_summarize_findings(result)), "; ".join(_summarize_fixes(result))]
    lines = [*_summarize_verification(result), *counts, *result.notes]
    return [escape_control_characters(line) for line in lines if line]


def count_fixes_by_rewrite(result: ResultData) -> dict[str, int]:
    counts = Counter(fix.rewrite.value for fix in result.written or result.fixes)
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def _summarize_verification(result: ResultData) -> Iterator[str]:
    if result.verdict:
        yield from render_verdict_text(
            result.verdict, result.workspace.format_run_line
        ).splitlines()
    for fix, reason in result.withheld:
        location = result.workspace.locate_span(result.workspace.get_fix_line(fix))
        yield f"not written: {location.file_and_line}: {reason}"


def _summarize_findings(result: ResultData) -> Iterator[str]:
    errors, warnings = (len(result.get_proposals(s)) for s in (Severity.ERROR, Severity.WARNING))
    new = "new " if result.base_commit else ""
    counts_text = format_count(errors, f"{new}error") if errors else f"no {new}faults"
    if warnings:
        counts_text += f"{' and' if errors else ','} {format_count(warnings, f'{new}warning')}"
    if result.problems and result.scope and not result.base_commit and not result.plan.proposals:
        pass  # "no faults" would claim more than an incomplete run showed
    elif result.scope or result.files:
        yield f"{counts_text} {result.scope or 'in ' + format_count(result.files, 'file')}"
    else:
        yield "no Python files or notebooks were analyzed"
    if result.problems and result.scope:
        yield "the check is incomplete"
    elif result.problems:
        failed = len({problem.path for problem in result.problems})
        yield f"{format_count(failed, 'file')} could not be processed"
    if result.harmless and not (result.plan.rewrites or result.plan.skipped_writes):
        verb = "is" if result.harmless == 1 else "are"
        yield (
            f"{format_count(result.harmless, 'write')} {verb} fine for plain training but can "
            "break backward hooks (see --all --diff)"
        )
    if result.unresolved:
        writes = format_count(result.unresolved, "write")
        yield f"{writes} could not be resolved (see --show-unresolved, or try run)"


def _summarize_fixes(result: ResultData) -> Iterator[str]:
    if result.fixes:
        counts = count_fixes_by_rewrite(result)
        fixes = format_count(sum(counts.values()), "fix")
        kinds = ", ".join(f"{number} {name}" for name, number in counts.items())
        if result.written:
            files = len({edit.path for fix in result.written for edit in fix.edits})
            yield f"wrote {fixes} to {format_count(files, 'file')} ({kinds})"
        else:
            failure = "--check failed: " if result.fails_on_pending else ""
            yield f"{failure}--write would apply {fixes} ({kinds})"
    if result.withheld:
        yield f"{format_count(len(result.withheld), 'fix')} not confirmed"
    remaining = [p for p in result.get_proposals(Severity.ERROR) if not result.is_fixed(p)]
    if result.written and remaining:
        yield f"{format_count(len(remaining), 'error')} left"
    tried = {*result.fixes, *dict(result.withheld)}
    unsafe = sum(
        bool(p.fixes) and not p.safe_fix and tried.isdisjoint(p.fixes)
        for p in result.plan.proposals
    )
    if unsafe:
        findings = format_count(unsafe, "finding")
        yield f"{findings} can be fixed only by changing results (--unsafe-fixes)"
    if result.plan.skipped_writes:
        writes = format_count(len(result.plan.skipped_writes), "write")
        yield f"{writes} left in place (--show-left says why)"
