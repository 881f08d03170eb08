"""An analysis task, and the results of its entry points."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from inplace_fix_analysis.findings import Finding, Severity
from inplace_fix_analysis.project.entry_points import EntryPoint
from inplace_fix_analysis.project.write_sites import WriteEvidence
from inplace_fix_analysis.source import Source, Span
from inplace_fix_analysis.write_facts import StepFacts, WriteFacts

# For each syntactic write: why it is unresolved if no pass executes it. The reason is empty if
# grad mode is off there, and None if its target is not a tensor.
type DefaultReasons = dict[Span, str | None]


class CallerScope(IntEnum):
    """Which of the entry points that refer to a callee are analyzed."""

    CALLS = 0  # those that may have gradients and call it directly
    REFERENCES = 1  # also those that use it as a value
    ALL = 2  # also those without gradients


class AnalysisTask(NamedTuple):
    """Entry points of one file: `entry_names`, else the callers of `callees`, else all writers."""

    path: str
    everything: bool  # `--all`
    is_precise: bool  # also explore uncertain paths, on which only the safety of a rewrite depends
    callees: frozenset[tuple[EntryPoint, CallerScope]] = frozenset()
    base_classes: frozenset[EntryPoint] = frozenset()  # select the code that extends these
    selects_accessors: bool = False  # select the code that hooks, slices or replaces layers
    entry_names: frozenset[str] = frozenset()
    target_names: frozenset[str] = frozenset()  # the classes and functions that are always inlined
    inlined_lines: frozenset[str] = frozenset()  # the calls that previous passes had to inline
    training_entries: frozenset[EntryPoint] = frozenset()  # known to contain a training loop
    reaches_hooks: bool = False  # its entry points may pass a model to code that hooks it
    inserted_copies: frozenset[Span] = frozenset()  # by the fix under validation
    edited_sources: tuple[Source, ...] = ()  # the files with that fix applied
    hooked_layers: frozenset[str] = frozenset()  # from the analysis without that fix
    completed_entries: frozenset[str] = frozenset()  # need no further pass
    is_validation: bool = False  # it validates a fix, so callers matter only to `inserted_copies`

    @property
    def is_directed(self) -> bool:
        return bool(self.callees or self.base_classes or self.selects_accessors or self.entry_names)

    def create_sibling(self, path: str) -> AnalysisTask:
        """A task for `path` in the same analysis, without any selection or targets."""
        return AnalysisTask(
            path,
            self.everything,
            self.is_precise,
            inserted_copies=self.inserted_copies,
            edited_sources=self.edited_sources,
            hooked_layers=self.hooked_layers,
            is_validation=self.is_validation,
        )


class CallerDependence(IntEnum):
    """How much the result of an entry point depends on its callers."""

    NONE = 0
    DIRECT = 1  # its direct callers may pass a layer or hold relevant state
    ARGUMENT = 2  # it writes to a tensor of theirs
    TRAINING = 3  # they may pass the model, or keep a graph from one training step to the next
    ALL = 4  # they decide whether an error is real, and which fix is safe


@dataclass
class EntryResult:
    """The result of one entry point. It is plain data, so a worker process can return it."""

    entry: EntryPoint
    span: Span | None = None  # of its first line
    is_class: bool = False
    belongs_to_class: bool = False  # a class or a method
    returns_layers: bool = False  # a function that builds a model
    has_no_grad_name: bool = False  # its findings were lowered to warnings

    is_precise: bool = False
    is_complete: bool = True
    is_truncated: bool = False  # it completed, but a limit made it skip calls
    is_prepass_only: bool = False  # no full pass was run
    is_postponed: bool = False  # not run, since it can affect only the safety of a fix
    cost: int = 0
    reached: dict[EntryPoint, bool] = field(default_factory=dict)  # True: with grad mode on
    unresolved_names: set[str] = field(default_factory=set)  # called, but not inlined
    skipped_names: set[str] = field(default_factory=set)  # deferred classes and functions
    inlined_targets: set[str] = field(default_factory=set)  # the task's `target_names` reached
    inlined_lines: frozenset[str] = frozenset()

    has_gradients: bool = False  # something is, or may be, backpropagated
    has_training_loop: bool = False  # it calls backward itself
    caller_dependence: CallerDependence = CallerDependence.NONE
    is_exported: bool = False
    is_extensible: bool = False  # a subclass, a hook or a replaced layer could change the result
    accesses_submodules: bool = False
    reaches_hooks: bool = False  # it was analyzed as code that may hook the models it constructs
    hooks_unknown_module: bool = False
    hooked_layers: set[str] = field(default_factory=set)  # attribute names, on models it receives
    may_override: bool = False  # a base class may call it from a method that no pass inlines

    findings: list[Finding] = field(default_factory=list)
    writes: dict[Span, WriteFacts] = field(default_factory=dict)
    imprecise_writes: dict[Span, WriteFacts] = field(default_factory=dict)
    steps: dict[Span, StepFacts] = field(default_factory=dict)
    copy_blockers: dict[Span, str | None] = field(default_factory=dict)  # as in `Analysis`
    local_blockers: dict[Span, str] = field(default_factory=dict)  # hold for every caller
    unresolved: dict[Span, str] = field(default_factory=dict)  # as in `Analysis`
    write_evidence: dict[Span, WriteEvidence] = field(default_factory=dict)
    # The callees whose findings this pass cannot rule out, and the highest severity that they keep.
    undecided_callees: dict[EntryPoint, Severity] = field(default_factory=dict)
    executed_writes: dict[Span, bool] = field(default_factory=dict)  # True: to a known tensor
    # Grad mode is off at these, so a new tensor or a copy would lose the graph of the target.
    no_grad_graph_writes: set[Span] = field(default_factory=set)

    @property
    def has_error(self) -> bool:
        return any(finding.severity is Severity.ERROR for finding in self.findings)

    def has_any_write(self, spans: set[Span]) -> bool:
        return not (spans.isdisjoint(self.writes) and spans.isdisjoint(self.imprecise_writes))

    def merge_previous(self, previous: EntryResult) -> None:
        """Keeps the writes that this pass, which inlines more, had no budget left to reach."""
        missed = previous.writes.keys() - self.writes.keys()
        self.writes |= {span: previous.writes[span] for span in sorted(missed)}
        self.findings += [f for f in previous.findings if f.writes and missed.issuperset(f.writes)]
        self.write_evidence = previous.write_evidence | self.write_evidence
        self.local_blockers |= {s: b for s, b in previous.local_blockers.items() if s in missed}


class TaskResult(NamedTuple):
    results: list[EntryResult]
    # Each caller with the callee that it was selected for, or None if it accesses submodules.
    calls: list[tuple[EntryPoint, EntryPoint | None]]
    escaping_callees: list[EntryPoint]  # those that the file uses as values
    referenced_names: str  # space-separated; only from a task that is not directed
    default_reasons: DefaultReasons  # likewise


def add_facts[Facts: (WriteFacts, StepFacts)](
    merged: dict[Span, Facts], additional: dict[Span, Facts]
) -> None:
    for span, facts in additional.items():
        merged[span] = merged[span].merge_facts(facts) if span in merged else facts
