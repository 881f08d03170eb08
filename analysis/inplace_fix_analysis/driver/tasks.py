"""Runs one task: selects the entry points of a file, and analyzes each."""

from collections.abc import Iterator
from dataclasses import replace

from inplace_fix_analysis.driver.process_tuning import release_interpreter_state, with_deep_stack
from inplace_fix_analysis.driver.task_types import (
    AnalysisTask,
    CallerScope,
    EntryResult,
    TaskResult,
)
from inplace_fix_analysis.driver.write_accounting import list_default_reasons
from inplace_fix_analysis.project.call_sites import (
    find_escaping_callees,
    only_calls_main,
    select_callers,
    select_inherited_methods,
    select_subclasses,
    select_submodule_accessors,
)
from inplace_fix_analysis.project.database import Project
from inplace_fix_analysis.project.entry_points import (
    EntryCode,
    EntryPoint,
    may_have_gradients,
    select_by_name,
    select_writing_code,
)
from inplace_fix_analysis.project.module import Module
from inplace_fix_analysis.project.naming_heuristics import is_test_path
lazy from inplace_fix_analysis.driver.analyze_entry import analyze_entry


@with_deep_stack
def run_task(project: Project, task: AnalysisTask) -> TaskResult:
    project = apply_edits(project, task)
    module = project.get_module(task.path)
    if task.entry_names:
        selected = select_by_name(module, task.entry_names)
        return TaskResult(_analyze_entries(project, selected, task), [], [], "", {})
    if task.is_directed:
        return _analyze_callers(project, module, task)
    return _analyze_writing_code(project, module, task)


def apply_edits(project: Project, task: AnalysisTask) -> Project:
    overlay = {source.path: source for source in task.edited_sources}
    return project.apply_overlay(overlay) if overlay else project


def _analyze_writing_code(project: Project, module: Module, task: AnalysisTask) -> TaskResult:
    selected, skipped = [], []
    include_handlers = task.is_precise and not is_test_path(module.path, project.root)
    for code in select_writing_code(module, include_handlers):
        is_handler = include_handlers and code.facts.discards_errors
        if is_handler or may_have_gradients(module, code, project.root):
            selected.append(code)
        else:
            skipped.append(code)
    results = _analyze_entries(project, selected, task)
    names = " ".join(sorted(module.referenced_names))
    return TaskResult(results, [], [], names, list_default_reasons(project, module, skipped))


def _analyze_callers(project: Project, module: Module, task: AnalysisTask) -> TaskResult:
    pairs = [
        (code, callee)
        for code, callee in _iterate_callers(project, module, task)
        if code.entry.name not in task.completed_entries
    ]
    callers = {code.entry for code, _ in pairs}
    direct_callers = {code.entry for code, _ in pairs if not code.only_calls_layers}
    selected = [
        replace(code, only_calls_layers=code.entry not in direct_callers)
        for code in select_by_name(module, {entry.name for entry in callers})
    ]
    return TaskResult(
        _analyze_entries(project, selected, task),
        [(code.entry, callee) for code, callee in pairs],
        find_escaping_callees(module, dict(task.callees)) if task.is_precise else [],
        "",
        {},
    )


def _iterate_callers(
    project: Project, module: Module, task: AnalysisTask
) -> Iterator[tuple[EntryCode, EntryPoint | None]]:
    """Pairs of an entry point's code and the callee or base class that it is selected for."""
    scopes, root = dict(task.callees), project.root
    for code, callee in select_callers(module, scopes):
        is_named = not code.facts.called.isdisjoint(module.get_spellings(callee.caller_name))
        is_call = is_named or code.only_calls_layers or code.facts.has_dynamic_lookup
        if scopes[callee] is CallerScope.ALL or (
            (is_call or scopes[callee] is CallerScope.REFERENCES)
            and may_have_gradients(module, code, root)
            and (task.is_precise or not only_calls_main(module, code))
        ):
            yield code, callee
    for base in sorted(task.base_classes):
        if base.is_method:
            for method in select_by_name(project.get_module(base.path), [base.name]):
                yield from ((code, base) for code in select_inherited_methods(module, method))
            continue
        for code in select_subclasses(module, base, task.is_precise):
            if task.is_precise or may_have_gradients(module, code, root):
                yield code, base
    if task.selects_accessors:
        yield from ((code, None) for code in select_submodule_accessors(module))


def _analyze_entries(
    project: Project, selected: list[EntryCode], task: AnalysisTask
) -> list[EntryResult]:
    results: list[EntryResult] = []
    class_results: dict[str, EntryResult] = {}
    for code in selected:
        class_result = class_results.get(code.entry.top_name)
        # The analysis of the class has covered the methods that `forward` calls.
        is_covered = class_result is not None and code.entry in class_result.reached
        if is_covered and code.only_calls_layers and not task.is_precise:
            result = EntryResult(code.entry, is_postponed=True)
        else:
            lines = (
                task.inlined_lines | class_result.inlined_lines
                if class_result
                else task.inlined_lines
            )
            with release_interpreter_state():
                result = analyze_entry(project, code, task._replace(inlined_lines=lines))
            result.is_precise = task.is_precise
        result.span = code.span
        result.is_class, result.belongs_to_class = code.is_class, code.owner is not None
        if code.is_class:
            class_results[code.entry.name] = result
        results.append(result)
    return results
