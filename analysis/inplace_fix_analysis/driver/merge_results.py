"""Merges the results of entry points. Those of callers replace those of their callees."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from inplace_fix_analysis.driver.project_result import Analysis, PassSummary
from inplace_fix_analysis.driver.task_types import EntryResult, add_facts
from inplace_fix_analysis.findings import Finding, Role, Severity, merge_findings
from inplace_fix_analysis.project.entry_points import EntryPoint
from inplace_fix_analysis.project.naming_heuristics import is_test_path
from inplace_fix_analysis.rules import Rule
from inplace_fix_analysis.source import Span
from inplace_fix_analysis.write_facts import WriteFacts, find_hook_blocker

_UNEXPECTED_PATH = "it is faulty, on a path that its callers are not expected to take"
_LIMIT_REACHED = "is too large to analyze completely"


def is_private(entry: EntryPoint) -> bool:
    return any(name.startswith("_") for name in entry.name.split("."))


def merge_results(
    results: Collection[EntryResult],
    root: str,
    fully_searched: Collection[EntryPoint],
    escaping: Collection[EntryPoint],
    hooked_layers: frozenset[str] = frozenset(),
) -> Analysis:
    """If an entry point has callers in the project, their results replace its own.

    All callers of the `fully_searched` entry points are among `results`. The `escaping` ones may
    also be called by code that does not name them, which only the pass over a script shows.
    """
    results = sorted(results, key=lambda result: result.entry)
    called = _find_called_entries(results, root)
    unresolved = {name for r in results if r.entry not in called for name in r.unresolved_names}
    trained = {e for r in results if r.has_training_loop or not r.entry.name for e in r.reached}
    analysis = Analysis(trained_entries=trained, hooked_layers=hooked_layers)
    delegated: set[EntryPoint] = set()
    outermost = [r for r in results if r.entry not in called or r.is_exported]
    outermost = [r for r in outermost if not is_test_path(r.entry.path, root)]
    callers_by_entry: dict[EntryPoint, list[EntryResult]] = defaultdict(list)
    for result in outermost:
        for callee in result.reached:
            if callee != result.entry:
                callers_by_entry[callee].append(result)
    decided_writes = {span for result in outermost for span in result.writes}
    for result in results:
        entry = result.entry
        callers = callers_by_entry[entry]
        is_only_demonstrated = bool(callers) and not any(_shows_use(c, result) for c in callers)
        has_callers = entry in called and not result.is_exported and not is_only_demonstrated
        _add_result(
            analysis, result, callers if has_callers or _needs_no_grad(result, callers) else None
        )
        is_undecided = any(entry in caller.undecided_callees for caller in callers)
        if has_callers and not is_undecided:
            analysis.deciding_callers[entry] = [caller.entry for caller in callers]
        for span, reason in result.unresolved.items():
            if not has_callers or is_undecided or span not in decided_writes:
                analysis.unresolved.setdefault(span, reason)
        name = "forward" if result.is_class else entry.last_name
        has_other_callers = entry not in fully_searched or name in unresolved or result.may_override
        is_internal = entry in trained or (is_private(entry) and entry not in escaping)
        if has_callers and is_internal and not has_other_callers:
            delegated.add(entry)
    _merge_write_facts(analysis, results, delegated)
    analysis.findings = _drop_redundant_warnings(merge_findings(analysis.findings))
    return analysis


def _get_remaining_severity(
    finding: Finding, result: EntryResult, callers: list[EntryResult]
) -> Severity | None:
    """The highest severity that `finding` keeps. None if `callers` show that it cannot happen."""
    entry = result.entry
    recording = [caller for caller in callers if caller.reached[entry]]
    if not recording:  # inference does not show how a model is trained
        return Severity.WARNING if result.is_class and result.has_error else None
    executions = {c.executed_writes.get(span) for c in recording for span in finding.writes}
    if executions == {None}:
        is_proven = is_private(entry) or all(caller.is_precise for caller in recording)
        # A warm-up phase can outlast the iterations that a pass executes.
        return None if is_proven and not result.has_training_loop else Severity.WARNING
    severities = {caller.undecided_callees.get(entry) for caller in recording}
    if True not in executions:
        severities.add(Severity.WARNING)
    return next((severity for severity in Severity if severity in severities), None)


def _needs_no_grad(result: EntryResult, callers: list[EntryResult]) -> bool:
    """Whether it only updates leaves, and the project's own calls show the grad mode for that."""
    modes = {caller.reached[result.entry] for caller in callers}
    rules = {finding.rule for finding in result.findings}
    return modes == {False} and rules == {Rule.WRITE_TO_LEAF} and not result.has_error


def _may_reach_later(
    finding: Finding, entry: EntryPoint, callers: list[EntryResult], is_internal: bool
) -> bool:
    """Whether a caller omitted the write, but its uncertain paths or a library's user may not."""
    return any(
        caller.reached[entry]
        and not (caller.is_precise and is_internal)
        and caller.executed_writes.keys().isdisjoint(finding.writes)
        for caller in callers
    )


def _add_result(analysis: Analysis, result: EntryResult, callers: list[EntryResult] | None) -> None:
    """`callers` are the outermost entry points that reach `result`, if they decide its findings."""
    entry = result.entry
    is_internal = is_private(entry) or entry in analysis.trained_entries
    for finding in result.findings:
        # A library's own callers may be harmless while its users' calls are not.
        is_library_risk = entry not in analysis.trained_entries and _affects_library_users(finding)
        severity: Severity | None = Severity.ERROR
        if callers is not None and not is_library_risk:
            severity = _get_remaining_severity(finding, result, callers)
        if not severity and callers and _may_reach_later(finding, entry, callers, is_internal):
            analysis.unresolved |= dict.fromkeys(finding.writes, _UNEXPECTED_PATH)
        if severity:
            is_lowered = severity is Severity.WARNING
            analysis.findings.append(replace(finding, severity=severity) if is_lowered else finding)
            add_facts(
                analysis.steps, {s: f for s, f in result.steps.items() if s in finding.writes}
            )
            analysis.entries_by_location.setdefault((finding.path, finding.line), set()).add(entry)
        if finding.severity is Severity.ERROR:
            key = finding.rule, finding.path, finding.line
            analysis.candidate_errors.setdefault(key, {finding.path}).add(entry.path)
    analysis.pass_summaries[entry] = PassSummary(
        result.inlined_targets,
        result.inlined_lines,
        result.cost,
        result.has_training_loop,
        result.reaches_hooks,
    )
    if observed := _find_observed_writes(result, is_outermost=callers is None):
        analysis.observed_writes[entry] = observed
    if result.span and (result.is_truncated or not result.is_complete):
        analysis.unresolved[result.span] = (
            f"{entry.name or 'the module-level code'} {_LIMIT_REACHED}"
        )


def _find_observed_writes(result: EntryResult, is_outermost: bool) -> frozenset[Span]:
    """The writes that it may read through a submodule or an alias."""
    if result.accesses_submodules:
        return frozenset(result.writes)
    if not (result.is_precise and is_outermost):
        return frozenset()
    if result.entry.name:
        return frozenset(result.local_blockers)
    # A script has no caller, so each of its blockers is local.
    return frozenset(span for span, facts in result.writes.items() if facts.rewrite_blocker)


def _merge_write_facts(
    analysis: Analysis, results: list[EntryResult], delegated: set[EntryPoint]
) -> None:
    """The `delegated` entry points give only their local blockers; their callers give the rest."""
    blockers: dict[Span, str] = {}
    imprecise_writes: dict[Span, WriteFacts] = {}
    delegated_spans: set[Span] = set()
    for result in results:
        if result.entry in delegated:
            blockers.update(result.local_blockers)
            delegated_spans.update(result.writes, result.imprecise_writes)
            continue
        add_facts(analysis.writes, result.writes)
        add_facts(imprecise_writes, result.imprecise_writes)
        for span, blocker in result.copy_blockers.items():
            analysis.copy_blockers[span] = analysis.copy_blockers.get(span) or blocker
    final_spans = analysis.writes.keys() - delegated_spans
    add_facts(analysis.writes, {s: f for s, f in imprecise_writes.items() if s not in final_spans})
    for span, facts in analysis.writes.items():
        if blocker := find_hook_blocker(facts.layer_names, analysis.hooked_layers):
            blockers.setdefault(span, blocker)
    for span, blocker in blockers.items():
        if span in analysis.writes and not analysis.writes[span].rewrite_blocker:
            analysis.writes[span] = replace(analysis.writes[span], rewrite_blocker=blocker)
        if span in analysis.copy_blockers:
            analysis.copy_blockers[span] = analysis.copy_blockers[span] or blocker


def _affects_library_users(finding: Finding) -> bool:
    return finding.rule is Rule.OVERWRITTEN_ARGUMENT and finding.related[0].role is Role.WRITE


def _find_called_entries(results: Collection[EntryResult], root: str) -> set[EntryPoint]:
    results_by_entry = {result.entry: result for result in results}
    called = set()
    for result in results:
        if is_test_path(result.entry.path, root):
            continue
        for entry in result.reached:
            callee = results_by_entry.get(entry)
            if callee is None or callee is result or result.entry in callee.reached:
                continue
            if _shows_use(result, callee):
                called.add(entry)
    return called


def _shows_use(caller: EntryResult, callee: EntryResult) -> bool:
    """A demo that only prints the output of a model does not show how it is trained."""
    is_model = callee.belongs_to_class or callee.returns_layers
    return caller.has_gradients or not caller.reached[callee.entry] or not is_model


def _drop_redundant_warnings(findings: list[Finding]) -> list[Finding]:
    """A write that has an error needs no warning."""
    error_spans = {finding.span for finding in findings if finding.severity is Severity.ERROR}
    return [
        finding
        for finding in findings
        if finding.severity is Severity.ERROR
        or finding.span not in error_spans
        or finding.rule is Rule.OVERWRITTEN_ARGUMENT
    ]
