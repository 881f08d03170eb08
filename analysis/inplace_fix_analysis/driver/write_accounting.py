"""Gives each syntactic write a verdict: it has a finding, has evidence, or is unresolved."""

import ast
from collections import defaultdict
from collections.abc import Collection, Iterator

from inplace_fix_analysis.driver.project_result import Analysis
from inplace_fix_analysis.driver.task_types import DefaultReasons, EntryResult
from inplace_fix_analysis.project.database import Project
from inplace_fix_analysis.project.entry_points import EntryCode, get_entry_code
from inplace_fix_analysis.project.module import Module
from inplace_fix_analysis.project.no_grad_code import find_no_grad_helpers
from inplace_fix_analysis.project.write_sites import WriteEvidence, iterate_write_sites
from inplace_fix_analysis.source import Span

_NOT_REACHED = "no analyzed path executes it"
_GRAD_DISABLED = "gradient recording is off here"


def list_default_reasons(
    project: Project, module: Module, skipped: Collection[EntryCode]
) -> DefaultReasons:
    regions = [(Span.from_node(module.path, n), code) for code in skipped for n in code.nodes]
    helpers = _find_no_grad_helpers(project, module) if skipped else set()
    reasons: DefaultReasons = {}
    for span, may_be_tensor, is_grad_disabled in iterate_write_sites(module):
        code = next((code for region, code in regions if region.contains(span)), None)
        if not may_be_tensor:
            reasons[span] = None
        elif is_grad_disabled or (code and code.entry.last_name in helpers):
            reasons[span] = ""
        else:
            reasons[span] = _describe_skipped_code(module, code) if code else _NOT_REACHED
    return reasons


def _find_no_grad_helpers(project: Project, module: Module) -> set[str]:
    definitions: dict[str, list[ast.AST]] = defaultdict(list)
    classes = set()
    for code in get_entry_code(module):
        definitions[code.entry.last_name] += code.nodes
        if code.is_class:  # its instances may be called anywhere
            classes.add(code.entry.name)
    return find_no_grad_helpers(
        definitions, lambda name: name in classes or project.is_exported(module, name)
    )


def _describe_skipped_code(module: Module, code: EntryCode) -> str:
    if module.is_optimizer_module:
        cause = "its file defines an optimizer"
    elif module.uses_torch or code.entry.name:
        cause = "its file seems to prepare data"
    else:
        cause = "its file does not use torch"
    return f"{code.entry.name or 'the module-level code'} was not analyzed, since {cause}"


def add_unproven_writes(
    analysis: Analysis, results: Collection[EntryResult], default_reasons: DefaultReasons
) -> None:
    """Adds to `analysis.unresolved` the writes in `default_reasons` that have no evidence."""
    results_by_span: dict[Span, list[EntryResult]] = defaultdict(list)
    for result in sorted(results, key=lambda result: result.entry):
        for span in result.write_evidence:
            results_by_span[span].append(result)
    for span, default_reason in default_reasons.items():
        if default_reason is None:
            if not (span in analysis.writes and analysis.writes[span].is_certain):
                analysis.non_tensor_writes.add(span)
                analysis.unresolved.pop(span, None)
            continue
        executing = results_by_span[span]
        precise = [result for result in executing if not _is_imprecise(result, span)]
        deciding = _iterate_deciding_results(analysis, precise or executing)
        evidence = [result.write_evidence[span] for result in deciding]
        if not precise:
            evidence.append(WriteEvidence(span, default_reason))
        if unproven := next((item for item in evidence if item.reason), None):
            analysis.unresolved.setdefault(*unproven)
        if unproven or not executing:
            key, reason = unproven or (span, _GRAD_DISABLED)
            if key not in analysis.writes:
                analysis.unanalyzed_writes.setdefault(key, reason)


def _is_imprecise(result: EntryResult, span: Span) -> bool:
    """Whether only calls that were not inlined keep the pass from deciding the write."""
    key, reason = result.write_evidence[span]
    return bool(reason) and key in result.imprecise_writes and key not in result.writes


def _iterate_deciding_results(
    analysis: Analysis, results: list[EntryResult]
) -> Iterator[EntryResult]:
    """Of the `results` that execute a write, those that have no deciding caller among them."""
    entries = {result.entry for result in results}
    for result in results:
        if entries.isdisjoint(analysis.deciding_callers.get(result.entry, ())):
            yield result
