"""The merged result of a project, and the tasks that repeat a part of its analysis."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from inplace_fix_analysis.driver.task_types import AnalysisTask
from inplace_fix_analysis.findings import FileError, Finding
from inplace_fix_analysis.limits import LIMITS
from inplace_fix_analysis.project.entry_points import EntryPoint
from inplace_fix_analysis.rules import Rule
from inplace_fix_analysis.source import Span
from inplace_fix_analysis.write_facts import StepFacts, WriteFacts


class PassSummary(NamedTuple):
    """The fields of an `EntryResult` that are needed to analyze its entry point again."""

    inlined_targets: set[str]
    inlined_lines: frozenset[str]
    cost: int
    has_training_loop: bool
    reaches_hooks: bool = False


@dataclass
class Analysis:
    """The merged result of all entry points."""

    findings: list[Finding] = field(default_factory=list)
    writes: dict[Span, WriteFacts] = field(default_factory=dict)
    steps: dict[Span, StepFacts] = field(default_factory=dict)
    # For each copy that a fix inserted, how it changes the program, or None.
    copy_blockers: dict[Span, str | None] = field(default_factory=dict)
    file_errors: list[FileError] = field(default_factory=list)
    # The entry points that report a finding at each (path, line).
    entries_by_location: dict[tuple[str, int], set[EntryPoint]] = field(default_factory=dict)
    pass_summaries: dict[EntryPoint, PassSummary] = field(default_factory=dict)
    # The writes that each entry point may observe, through a submodule or another alias.
    observed_writes: dict[EntryPoint, frozenset[Span]] = field(default_factory=dict)
    hooked_layers: frozenset[str] = frozenset()  # attribute names, on models that are unknown
    # Each error, even one that callers rule out, with its file and those of its entry points.
    candidate_errors: dict[tuple[Rule, str, int], set[str]] = field(default_factory=dict)
    # The entry points that a script or a training loop reaches.
    trained_entries: set[EntryPoint] = field(default_factory=set)
    # Why a write is not known to be harmless, or why the analysis of an entry point is incomplete.
    unresolved: dict[Span, str] = field(default_factory=dict)
    non_tensor_writes: set[Span] = field(default_factory=set)  # as their syntax shows
    # Why a syntactic write that may be to a tensor is not in `writes`.
    unanalyzed_writes: dict[Span, str] = field(default_factory=dict)
    # For an entry point that only the project calls: the callers that followed its arguments.
    deciding_callers: dict[EntryPoint, list[EntryPoint]] = field(default_factory=dict)

    @cached_property
    def finding_lines(self) -> dict[tuple[Rule, str], set[int]]:
        """By rule and path. Read it only once `findings` is complete."""
        lines: dict[tuple[Rule, str], set[int]] = {}
        for finding in self.findings:
            lines.setdefault((finding.rule, finding.path), set()).add(finding.line)
        return lines

    def get_reporting_entries(self, finding: Finding) -> list[EntryPoint]:
        """The entry points that report `finding`, cheapest first."""
        entries = self.entries_by_location.get((finding.path, finding.line), ())
        return sorted(entries, key=lambda entry: (self.pass_summaries[entry].cost, entry))

    def estimate_parallel_cost(self, findings: Collection[Finding]) -> int:
        """The cost of the entry points of `findings` that can run beside the most expensive."""
        entries = {entry for finding in findings for entry in self.get_reporting_entries(finding)}
        return sum(sorted(self.pass_summaries[entry].cost for entry in entries)[:-1])

    def get_observing_entries(self, *findings: Finding) -> list[EntryPoint]:
        """The entry points that may observe a write of `findings`, even if they report none."""
        spans = {span for finding in findings for span in finding.writes}
        summaries = self.observed_writes.items()
        return [entry for entry, observed in summaries if not observed.isdisjoint(spans)]

    def create_tasks(
        self, entries: Collection[EntryPoint], template: AnalysisTask
    ) -> list[AnalysisTask]:
        """The tasks that analyze `entries` again, inlining the same calls."""
        tasks: list[AnalysisTask] = []
        for path, group in groupby(sorted(entries), key=lambda entry: entry.path):
            summaries = {entry: self.pass_summaries.get(entry) for entry in group}
            known = {entry: summary for entry, summary in summaries.items() if summary}
            task = template.create_sibling(path)._replace(
                target_names=template.target_names.union(
                    *(s.inlined_targets for s in known.values())
                ),
                inlined_lines=frozenset().union(*(s.inlined_lines for s in known.values())),
                reaches_hooks=any(s.reaches_hooks for s in known.values()),
                training_entries=frozenset(e for e, s in known.items() if s.has_training_loop),
            )
            tasks += (task._replace(entry_names=names) for names in _split_by_cost(summaries))
        return tasks

    def get_related_paths(self, finding: Finding) -> set[str]:
        """The files that a fix for `finding` may edit, and those of its entry points."""
        steps = [self.steps[span] for span in finding.writes if span in self.steps]
        spans = [
            *(finding.span, *finding.writes, *(location.span for location in finding.related)),
            *(span for site in finding.clone_sites for span in (site.span, site.call) if span),
            *(span for step in steps for span in step.spans),
        ]
        entries = self.get_reporting_entries(finding) + self.get_observing_entries(finding)
        return {span.path for span in spans} | {entry.path for entry in entries}

    def restrict_to_paths(self, paths: set[str]) -> Analysis:
        return Analysis(
            findings=[finding for finding in self.findings if finding.path in paths],
            writes={span: facts for span, facts in self.writes.items() if span.path in paths},
            steps={span: facts for span, facts in self.steps.items() if span.path in paths},
            entries_by_location={
                key: value for key, value in self.entries_by_location.items() if key[0] in paths
            },
            pass_summaries={e: s for e, s in self.pass_summaries.items() if e.path in paths},
            observed_writes={e: w for e, w in self.observed_writes.items() if e.path in paths},
            hooked_layers=self.hooked_layers,
            candidate_errors={
                key: files
                for key, files in self.candidate_errors.items()
                if not paths.isdisjoint(files)
            },
            trained_entries={entry for entry in self.trained_entries if entry.path in paths},
        )


def _split_by_cost(summaries: dict[EntryPoint, PassSummary | None]) -> list[frozenset[str]]:
    """An expensive definition gets a task of its own, so that workers can share one file."""
    costs: Counter[str] = Counter()
    for entry, summary in summaries.items():
        costs[entry.top_name] += summary.cost if summary else 0
    groups: dict[str | None, set[str]] = defaultdict(set)
    for entry in summaries:
        is_expensive = costs[entry.top_name] > LIMITS.max_shared_task_cost
        groups[entry.top_name if is_expensive else None].add(entry.name)
    return list(map(frozenset, groups.values()))
