"""The tasks of a caller search: what each selects, must inline, and need not repeat."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from inplace_fix_analysis.driver.task_types import (
    AnalysisTask,
    CallerScope,
    EntryResult,
)
from inplace_fix_analysis.project.entry_points import EntryPoint

type PathsByEntry = dict[EntryPoint, list[str]]


class TaskFactory:
    """`results` and `failed_paths` are those of the search so far."""

    def __init__(
        self, results: Mapping[EntryPoint, EntryResult], failed_paths: Collection[str]
    ) -> None:
        self._results, self._failed_paths = results, failed_paths

    def create_accessor_tasks(self, template: AnalysisTask, paths: list[str]) -> list[AnalysisTask]:
        """These have no targets, so they stay cached while a model is edited."""
        tasks = self._create_directed_tasks(template, {path: [] for path in paths})
        return [task._replace(selects_accessors=True) for task in tasks]

    def create_retry_tasks(
        self, template: AnalysisTask, classes: list[EntryResult], hooking_paths: list[str]
    ) -> list[AnalysisTask]:
        """The tasks for the code that may access layers, and has skipped one of `classes`."""
        names = _collect_target_names(classes)
        entries = _group_by_path(
            {
                entry: [entry.path]
                for entry, result in self._results.items()
                if result.is_precise and not names.isdisjoint(result.skipped_names)
                if result.reaches_hooks or entry.path in hooking_paths
            }
        )
        return [
            task._replace(entry_names=frozenset(entry.name for entry in entries[task.path]))
            for task in self._create_directed_tasks(template, dict.fromkeys(entries, classes))
        ]

    def create_caller_tasks(
        self,
        template: AnalysisTask,
        caller_paths: PathsByEntry,
        extending_paths: PathsByEntry,
        scopes: dict[EntryPoint, CallerScope],
    ) -> list[AnalysisTask]:
        callees, bases = _group_by_path(caller_paths), _group_by_path(extending_paths)
        targets = {
            path: [self._results[entry] for entry in callees[path] | bases[path]]
            for path in {*callees, *bases}
        }
        return [
            task._replace(
                callees=frozenset((entry, scopes[entry]) for entry in callees[task.path]),
                base_classes=frozenset(bases[task.path]),
                selects_accessors=task.is_precise
                and not all(base.is_method for base in bases[task.path]),
            )
            for task in self._create_directed_tasks(template, targets)
        ]

    def _create_directed_tasks(
        self, template: AnalysisTask, targets_by_path: dict[str, list[EntryResult]]
    ) -> Iterator[AnalysisTask]:
        """For each file, a task that inlines its targets. It selects no entry point yet."""
        previous = _group_by_path({entry: [entry.path] for entry in self._results})
        for path in sorted(set(targets_by_path).difference(self._failed_paths)):
            targets = targets_by_path[path]
            results = [self._results[entry] for entry in previous[path]]
            required = _collect_target_names(targets)
            reaches_hooks = template.is_precise and any(r.hooks_unknown_module for r in targets)
            completed = frozenset(
                result.entry.name
                for result in results
                if not (result.is_prepass_only or result.is_postponed)
                and result.is_precise >= template.is_precise
                and result.skipped_names.isdisjoint(required)
                and (result.reaches_hooks >= reaches_hooks or not result.skipped_names)
            )
            # A new result replaces the previous one, so it must inline all that that one did.
            required |= _collect_required_names(r for r in results if r.entry.name not in completed)
            yield template.create_sibling(path)._replace(
                target_names=required,
                inlined_lines=frozenset().union(*(result.inlined_lines for result in targets)),
                training_entries=frozenset(
                    r.entry for r in (*results, *targets) if r.has_training_loop
                ),
                reaches_hooks=reaches_hooks
                or any(r.reaches_hooks for r in results if r.entry.name not in completed),
                completed_entries=completed,
            )


def _collect_target_names(targets: list[EntryResult]) -> frozenset[str]:
    return _collect_required_names(targets).union(result.entry.top_name for result in targets)


def _collect_required_names(results: Iterable[EntryResult]) -> frozenset[str]:
    return frozenset().union(*(result.inlined_targets for result in results))


def _group_by_path(paths_by_entry: PathsByEntry) -> dict[str, set[EntryPoint]]:
    entries_by_path: dict[str, set[EntryPoint]] = defaultdict(set)
    for entry, paths in paths_by_entry.items():
        for path in paths:
            entries_by_path[path].add(entry)
    return entries_by_path
