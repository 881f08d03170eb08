"""A breadth-first search of the callers of the entry points whose results depend on them.

Each entry point that is analyzed for its own writes is the root of a search with its own budget.
The cost of a search is that of its root and of the callers that it has reached, so unrelated code
has no effect on it.
"""

from collections.abc import Collection

from inplace_fix_analysis.driver.directed_tasks import PathsByEntry, TaskFactory
from inplace_fix_analysis.driver.executor import SerialExecutor
from inplace_fix_analysis.driver.hook_libraries import add_hook_warnings
from inplace_fix_analysis.driver.hook_search import HookSearch
from inplace_fix_analysis.driver.merge_results import is_private, merge_results
from inplace_fix_analysis.driver.project_result import Analysis
from inplace_fix_analysis.driver.search_costs import SearchCosts
from inplace_fix_analysis.driver.task_types import (
    AnalysisTask,
    CallerDependence,
    CallerScope,
    DefaultReasons,
    EntryResult,
)
from inplace_fix_analysis.driver.tasks import run_task
from inplace_fix_analysis.findings import FileError
from inplace_fix_analysis.limits import LIMITS
from inplace_fix_analysis.project.database import Project
from inplace_fix_analysis.project.entry_points import EntryPoint
from inplace_fix_analysis.project.references import (
    find_caller_files,
    find_hooking_files,
    is_accessed_by_reflection,
)
from inplace_fix_analysis.write_facts import ANY_LAYER, WriteKind


class CallerWorklist:
    def __init__(self, runner: SerialExecutor, project: Project) -> None:
        self.results: dict[EntryPoint, EntryResult] = {}
        self.file_errors: dict[str, FileError] = {}
        self._runner, self._project = runner, project
        self._factory = TaskFactory(self.results, self.file_errors)
        self._costs = SearchCosts(self.results)
        self._fully_searched: PathsByEntry = {}  # all callers are in these files, and were run
        self._truncated: set[EntryPoint] = set()  # a limit ended the search for their callers
        self.default_reasons: DefaultReasons = {}  # of the writes in the input files
        self._escaping: set[EntryPoint] = set()
        self._hook_search = HookSearch(project)
        self._unchecked_classes: list[EntryPoint] = []  # code that accesses layers has yet to run

    def run_with_callers(
        self, tasks: list[AnalysisTask], trained: Collection[EntryPoint] | None
    ) -> None:
        """Runs `tasks`, then the callers that their results depend on, level by level.

        Once `trained` is known, callers are run only where they can show that a fix is safe.
        """
        searched: dict[EntryPoint, CallerDependence] = {}

        def run_levels(new_results: list[EntryResult], depth: int) -> None:
            while level := self._plan_next_level(tasks[0], new_results, depth, searched, trained):
                new_results, depth = self._run_tasks(level), depth + 1

        run_levels(self._run_tasks(tasks), depth=0)
        # Code that accesses layers matters only to a fix, and may not be needed for any finding.
        if self._unchecked_classes and (trained is None or self._has_finding_in_class()):
            classes = [self.results[entry] for entry in self._unchecked_classes]
            self._unchecked_classes, paths = [], find_hooking_files(self._project)
            accessor_tasks = self._factory.create_accessor_tasks(tasks[0], paths)
            run_levels(self._run_tasks(accessor_tasks), depth=1)
            retry_tasks = self._factory.create_retry_tasks(tasks[0], classes, paths)
            run_levels(self._run_tasks(retry_tasks), depth=1)

    def _has_finding_in_class(self) -> bool:
        spans = {span for finding in self.build_analysis().findings for span in finding.writes}
        results = self.results.values()
        return any(r.is_class and r.is_precise and r.has_any_write(spans) for r in results)

    def build_analysis(self) -> Analysis:
        with_known_callers = {
            entry
            for entry, paths in self._fully_searched.items()
            if self.file_errors.keys().isdisjoint(paths)
        }
        results = self.results.values()
        hooked_layers = frozenset[str]().union(*(result.hooked_layers for result in results))
        if self._hook_search.is_truncated:
            hooked_layers |= {ANY_LAYER}
        analysis = merge_results(
            results, self._project.root, with_known_callers, self._escaping, hooked_layers
        )
        add_hook_warnings(analysis, results, self._project)
        for entry in sorted(self._truncated):
            if span := self.results[entry].span:
                reason = f"not all callers of {entry.name} were analyzed"
                analysis.unresolved.setdefault(span, reason)
        return analysis

    def _run_tasks(self, tasks: list[AnalysisTask]) -> list[EntryResult]:
        results: list[EntryResult] = []
        calls: list[tuple[EntryPoint, EntryPoint | None]] = []
        for task, outcome in zip(tasks, self._runner.run(run_task, tasks), strict=True):
            if isinstance(outcome, FileError):
                self.file_errors.setdefault(task.path, outcome)
                continue
            results += outcome.results
            calls += outcome.calls
            self._escaping.update(outcome.escaping_callees)
            if not task.is_directed:
                self.default_reasons |= outcome.default_reasons
                self._project.identifiers.set_references(task.path, outcome.referenced_names)
                for result in outcome.results:
                    self._costs.add_root(result.entry)
        for caller, callee in calls:
            if callee is None:
                self._costs.add_accessor(caller)
            else:
                self._costs.add_caller(caller, callee)
        results = [r for r in results if not r.is_postponed or r.entry not in self.results]
        for result in results:
            previous = self.results.get(result.entry)
            if previous and previous.is_precise == result.is_precise:
                result.merge_previous(previous)
            self.results[result.entry] = result
        return results

    def _plan_next_level(
        self,
        template: AnalysisTask,
        new_results: list[EntryResult],
        depth: int,
        searched: dict[EntryPoint, CallerDependence],
        trained: Collection[EntryPoint] | None,
    ) -> list[AnalysisTask]:
        """The tasks for the callers of `new_results`, and for the code that extends them."""
        is_for_fixes = trained is not None
        callees, extensible = self._select_callees(template, new_results, depth, searched, trained)
        files = {entry: find_caller_files(self._project, entry) for entry in callees}
        file_count = sum(len(caller_files.paths) for caller_files in files.values())
        max_depth = (
            LIMITS.max_validation_depth if template.is_validation else LIMITS.max_search_depth
        )
        if depth >= max_depth or (
            template.is_validation and file_count > LIMITS.max_validation_files
        ):
            self._truncated.update(callees)
            return []
        for entry, caller_files in files.items():
            searched[entry] = self.results[entry].caller_dependence
            if caller_files.is_truncated:
                self._truncated.add(entry)
            elif not is_for_fixes:
                self._truncated.discard(entry)
            if (
                template.is_precise
                and callees[entry] is CallerScope.ALL
                and caller_files.is_complete
            ):
                if entry.is_method or not is_accessed_by_reflection(self._project, entry.path):
                    self._fully_searched[entry] = caller_files.paths
        searched.update(dict.fromkeys(extensible, CallerDependence.NONE))
        bases = [] if template.is_validation else [*callees, *extensible]
        classes = [e for e in bases if self.results[e].is_class and self.results[e].is_extensible]
        if template.is_precise and not depth:
            self._unchecked_classes += classes
        # A subclass may define the steps of a training loop that it inherits.
        loops = [e for e in bases if e.is_method and self.results[e].has_training_loop]
        return self._factory.create_caller_tasks(
            template,
            {entry: caller_files.paths for entry, caller_files in files.items()},
            {
                entry: find_caller_files(self._project, entry._replace(name=entry.top_name)).paths
                for entry in classes + loops
            },
            callees,
        )

    def _select_callees(
        self,
        template: AnalysisTask,
        new_results: list[EntryResult],
        depth: int,
        searched: dict[EntryPoint, CallerDependence],
        trained: Collection[EntryPoint] | None,
    ) -> tuple[dict[EntryPoint, CallerScope], list[EntryPoint]]:
        """The entry points whose callers are run next, and those whose subclasses are."""
        is_for_fixes = trained is not None
        callees, extensible = {}, []
        for result in new_results:
            entry, dependence = result.entry, result.caller_dependence
            cost = self._costs.get_lowest_cost(entry)
            if (
                template.is_precise
                and not template.is_validation
                and self._hook_search.select_entry(result, cost, depth)
            ):
                callees[entry] = CallerScope.ALL
                continue
            has_known_callers = trained is None or entry in trained or is_private(entry)
            if has_known_callers and dependence > searched.get(entry, CallerDependence.NONE):
                if dependence >= _get_minimum_dependence(cost, depth, is_for_fixes):
                    callees[entry] = _get_caller_scope(result, cost, template)
                    continue
                if not is_for_fixes:
                    self._truncated.add(entry)
            if not result.is_extensible or entry in searched or template.is_validation:
                continue
            if result.belongs_to_class:
                if not is_for_fixes or result.inlined_targets or result.has_error:
                    extensible.append(entry)
            elif self._costs.leads_to_accessor(entry) and cost < LIMITS.max_argument_search_cost:
                # It may pass a layer on to a function that hooks it.
                callees[entry] = CallerScope.REFERENCES
        return callees, extensible


def _get_minimum_dependence(cost: int, depth: int, is_for_fixes: bool) -> CallerDependence:
    """The more a search has cost, the more a result must depend on callers for it to continue."""
    if cost < LIMITS.max_exhaustive_search_cost:
        return CallerDependence.DIRECT
    if is_for_fixes:
        return CallerDependence.ALL
    if depth == 0:
        return CallerDependence.DIRECT
    if cost < LIMITS.max_argument_search_cost:
        return CallerDependence.ARGUMENT
    return (
        CallerDependence.TRAINING
        if cost < LIMITS.max_training_search_cost
        else CallerDependence.ALL
    )


def _get_caller_scope(result: EntryResult, cost: int, template: AnalysisTask) -> CallerScope:
    if result.caller_dependence is CallerDependence.ALL:
        return CallerScope.ALL
    if result.has_no_grad_name and not result.findings:
        return CallerScope.CALLS
    is_cheap = cost < LIMITS.max_exhaustive_search_cost
    if template.everything or (is_cheap and template.is_precise):
        return CallerScope.ALL
    # Callbacks that only assign items, as `state_dict[key] = value` does, mostly fill containers.
    may_write_to_tensor = any(
        facts.is_tensor or facts.kind is not WriteKind.INDEX for facts in result.writes.values()
    )
    if result.is_class or (is_cheap and (may_write_to_tensor or not result.writes)):
        return CallerScope.REFERENCES
    return CallerScope.CALLS
