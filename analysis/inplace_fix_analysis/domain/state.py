"""The state of one interpreter pass, and how branches fork and join it."""

import ast
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import combinations, takewhile
from operator import or_
from typing import NoReturn

from inplace_fix_analysis.domain.autograd_modes import AutogradModes
from inplace_fix_analysis.domain.budget import Budget
from inplace_fix_analysis.domain.frames import BranchOutcome, ControlRegion, EvaluationSite, Frame
from inplace_fix_analysis.domain.join import join_values
from inplace_fix_analysis.domain.path_conditions import (
    CAVEATS,
    UNCERTAIN,
    BranchCondition,
    ConditionTable,
    Guard,
    intersect_guards,
    is_contradictory,
    negate_outcomes,
)
from inplace_fix_analysis.domain.policy import AnalysisPolicy
from inplace_fix_analysis.domain.storage import (
    AbstractDType,
    AbstractShape,
    AutogradMeta,
    GradNode,
    Origin,
    Storage,
)
from inplace_fix_analysis.domain.trace import Trace
from inplace_fix_analysis.domain.undo_log import UndoLog
from inplace_fix_analysis.domain.values import (
    ABSENT,
    NONE,
    TRUE,
    AbstractValue,
    Function,
    GuardedUnion,
    MappingValue,
    Scalar,
    SequenceItems,
    SequenceValue,
    SlotTable,
    TensorValue,
)
from inplace_fix_analysis.limits import LIMITS
from inplace_fix_analysis.project.database import Project
from inplace_fix_analysis.project.entry_points import EntryPoint
from inplace_fix_analysis.project.module import Module

Branch = tuple[Guard | None, Callable[[], AbstractValue | None]]


class PathTerminated(Exception):
    """The current path ends here: it returned, raised or exited a loop."""


def _is_none_or_absent(value: AbstractValue) -> bool:
    return value is ABSENT or (isinstance(value, Scalar) and value.exact and value.value is None)


class CallAbandoned(PathTerminated):
    """The current call has exhausted its share of the budget, and counts as unknown code."""


class PassStopped(Exception):
    """The pass has shown that a more complete one is needed."""


class InterpreterState:
    """Scopes change only through `store`. Other mutable fields of values and storages are
    monotone: they accumulate evidence from every path, or record the guard of each change.
    """

    def __init__(self, project: Project, frame: Frame, policy: AnalysisPolicy) -> None:
        self.project = project
        self.frame = frame
        self.policy = policy
        self.trace = Trace()
        self.conditions = ConditionTable(policy.is_precise)
        self.budget = Budget(self.conditions)
        self.modes = AutogradModes()
        self.modes.grad = TRUE
        self.undo_log = UndoLog()
        self.store = self.undo_log.store
        self.path: Guard = 0  # the current path condition
        self._negated_path = 0, 0  # a recent `path`, and its `negate_outcomes`
        self.clock = 1  # logical time, which orders events
        self.globals: dict[Module, Frame] = {frame.module: frame}
        self.iteration_count = 1  # how often the enclosing loops repeat this code
        self.approximated_loop_epoch = 0  # the epoch at which the innermost approximated loop began
        self.optional_loop_epoch = 0  # likewise, of the innermost one that may have no iteration
        self.constructor_depth = 0  # the number of active constructors
        self.defers_calls = policy.defers_calls  # off inside a call that a write depends on
        self.try_checkpoint: tuple[int, int] | None = None  # the checkpoint of the outermost `try`
        self.argument_caveat: Guard = (
            0  # added where a caller's argument is assumed to require grad
        )
        self.nested_functions: list[Function] = []  # defined in this pass, possibly never called
        self.called_functions: set[Function] = set()
        self.stable_values: dict[Hashable, AbstractValue] = {}  # unknown, but equal on each use
        self._exits: list[tuple[ControlRegion, Guard]] = []  # the early exits from the open regions

    def create_site(
        self, node: ast.expr | ast.stmt, *operands: tuple[ast.expr, AbstractValue]
    ) -> EvaluationSite:
        return EvaluationSite(self.frame, node, self.frame.statement, list(operands))

    def record_reached(self, entry: EntryPoint) -> None:
        if not self.trace.reached_entries.get(entry):
            self.trace.reached_entries[entry] = self.modes.grad is TRUE

    def abandon_call_if_exhausted(self) -> None:
        """A precise pass finishes a call that has written, since it may read the write."""
        if self.budget.cost > self.budget.abandon_at:
            start = self.frame.started_at
            call_writes = takewhile(lambda write: write.time > start, reversed(self.trace.writes))
            if not self.policy.is_precise or all(write.in_constructor for write in call_writes):
                raise CallAbandoned

    def advance_clock(self) -> int:
        self.clock += 1
        return self.clock

    def create_scope(self) -> SlotTable:
        return SlotTable(self.undo_log.epoch)

    def create_sequence(
        self,
        items: Iterable[AbstractValue],
        kind: type = tuple,
        exact: bool = True,
        ordered: bool = True,
    ) -> SequenceValue:
        slots = self.create_scope()
        slots[0] = SequenceItems(tuple(items))
        return SequenceValue(kind, slots, exact, ordered=ordered)

    def create_mapping(
        self, entries: Iterable[tuple[Hashable, AbstractValue]], exact: bool = True
    ) -> MappingValue:
        scope = self.create_scope()
        scope.update(entries)
        return MappingValue(scope, exact)

    def create_unknown(
        self, origin: Origin = Origin.FOREIGN, node: GradNode | None = None, name: str = ""
    ) -> TensorValue:
        storage = Storage(origin, False, self.clock, name=name, is_opaque=True)
        return TensorValue(storage, AutogradMeta(node), AbstractDType(), AbstractShape())

    def create_tensor(
        self,
        site: EvaluationSite | None,
        node: GradNode | None,
        dtype: AbstractDType,
        shape: AbstractShape | None = None,
    ) -> TensorValue:
        origin = Origin.STATE if self.constructor_depth else Origin.FRESH
        storage = Storage(origin, True, self.clock, site)
        storage.is_inference = self.modes.inference
        return TensorValue(storage, AutogradMeta(node), dtype, shape or AbstractShape())

    def create_boolean(self, condition: BranchCondition) -> Scalar:
        if condition.yes is None or condition.no is None:
            return Scalar(condition.no is None, exact=True)
        return Scalar(condition=condition)

    def get_options(self, value: AbstractValue) -> Iterable[tuple[Guard, AbstractValue]]:
        """The options of `value` that are consistent with the current path."""
        if type(value) is not GuardedUnion:
            return ((0, value),)
        path = self.path
        if value.live_path != path:
            if self._negated_path[0] != path:
                self._negated_path = path, negate_outcomes(path)
            ruled_out = self._negated_path[1]
            options = [option for option in value.options if not option[0] & ruled_out]
            is_unchanged = len(options) == len(value.options)
            value.live_path = path
            value.live_options = value.options if is_unchanged else tuple(options)
        return value.live_options

    def narrow_union(self, value: AbstractValue) -> AbstractValue:
        """`value` without the options that are absent or contradict the current path."""
        if type(value) is not GuardedUnion:
            return value
        options = [option for option in self.get_options(value) if option[1] is not ABSENT]
        if not options:
            return self.create_unknown()
        if len(options) == 1 and not options[0][0] & CAVEATS & ~self.path:
            return options[0][1]
        return value if len(options) == len(value.options) else GuardedUnion(tuple(options))

    def fill_absent(
        self, value: AbstractValue | None, fallback: Callable[[], AbstractValue]
    ) -> AbstractValue:
        """The content of a slot, with `fallback` on the paths where it is absent."""
        if value is None or value is ABSENT:
            return fallback()
        if isinstance(value, GuardedUnion) and any(v is ABSENT for _, v in self.get_options(value)):
            other = fallback()
            return join_values((g, other if v is ABSENT else v) for g, v in self.get_options(value))
        return self.narrow_union(value)

    def fork_options(
        self, value: AbstractValue, action: Callable[[AbstractValue], AbstractValue | None]
    ) -> AbstractValue:
        """Call `action` with each option of `value` in its own branch, and join the results."""
        if not isinstance(value, GuardedUnion):
            return action(value) or NONE
        options = self.get_options(value) or value.options[:1]
        return self._fork_over(list(options), action)

    def fork_kinds(
        self, value: AbstractValue, action: Callable[[AbstractValue], AbstractValue | None]
    ) -> AbstractValue:
        """Like `fork_options`, but all tensor options share a branch, and None is dropped."""
        if not isinstance(value, GuardedUnion):
            return action(value) or NONE
        options = [pair for pair in self.get_options(value) if not _is_none_or_absent(pair[1])]
        tensors = [option for option in options if isinstance(option[1], TensorValue)]
        others = [option for option in options if not isinstance(option[1], TensorValue)]
        if tensors:
            tensor_union = tensors[0][1] if len(tensors) == 1 else GuardedUnion(tuple(tensors))
            others.insert(0, (intersect_guards([guard for guard, _ in tensors]), tensor_union))
        if not others:
            return action(NONE) or NONE
        return self._fork_over(others, action)

    def _fork_over(
        self,
        options: list[tuple[Guard, AbstractValue]],
        action: Callable[[AbstractValue], AbstractValue | None],
    ) -> AbstractValue:
        guards = [guard for guard, _ in options]
        # A join may have weakened the guards, but the options still exclude each other.
        if not all(is_contradictory(one | other) for one, other in combinations(guards, 2)):
            exclusive_guards = self.conditions.create_exclusive_guards(len(guards))
            guards = list(map(or_, guards, exclusive_guards, strict=False))
        return self.fork_branches(
            [(g, partial(action, v)) for g, (_, v) in zip(guards, options, strict=True)]
        )

    def fork_branches(self, branches: list[Branch]) -> AbstractValue:
        """Execute each branch from the current state, then join their states and values."""
        base = self.path
        live = [(g, run) for g, run in branches if g is not None and not is_contradictory(base | g)]
        if not live:  # the current path is infeasible, although its guard is consistent
            live = [(UNCERTAIN, branches[0][1])]
        if len(live) == 1:
            added = live[0][0] & ~base
            self.path |= added
            value = live[0][1]() or NONE
            self.path &= ~added
            return value
        log_length, exit_count, outcomes = len(self.undo_log.entries), len(self._exits), []
        for guard, action in live:
            self.budget.consume_step()
            self.path = base | guard
            epoch = self.undo_log.start_epoch()
            try:
                value = action() or NONE
                changes = self.undo_log.get_changes(log_length, epoch)
                outcomes.append(BranchOutcome(self.path, changes, 0, value))
            except PathTerminated:
                pass
            self.undo_log.undo_changes(log_length, epoch)
        if not outcomes:
            raise PathTerminated
        self.path = intersect_guards([outcome.path for outcome in outcomes])
        if len(outcomes) > 1 and len(self._exits) > exit_count:
            # The intersection no longer excludes the early exits, so a new guard does.
            no_exit, _ = self.conditions.create_guard_pair()
            self.path |= no_exit
            for _, guard in self._exits[exit_count:]:
                self.conditions.mark_infeasible(no_exit | guard)
        return self._merge_outcomes(outcomes, self.path)

    def open_region(self, local_scope: SlotTable | None = None) -> ControlRegion:
        return ControlRegion(len(self.undo_log.entries), self.path, local_scope)

    def exit_region(self, region: ControlRegion, value: AbstractValue = NONE) -> NoReturn:
        self._record_outcome(region, value)
        self._exits.append((region, self.path))
        raise PathTerminated

    def close_region(self, region: ControlRegion, value: AbstractValue | None) -> AbstractValue:
        """Join the early exits with the path to the end. `value` is None without that path."""
        if not region.outcomes:
            if value is None:
                raise PathTerminated
            return value
        if value is not None:
            self._record_outcome(region, value)
        self._exits = [exit for exit in self._exits if exit[0] is not region]
        if value is None or len(region.outcomes) > 1:
            epoch = self.undo_log.start_epoch()
            self.undo_log.undo_changes(region.log_length, epoch, region.local_scope)
        self.path = intersect_guards([outcome.path for outcome in region.outcomes])
        return self._merge_outcomes(region.outcomes, self.path)

    @contextmanager
    def run_at_import_time(self, frame: Frame) -> Iterator[None]:
        """Execute lazily evaluated module code in `frame`, outside every branch and loop."""
        log = self.undo_log
        saved_context = self.frame, self.path, log.epoch, log.entries
        saved_loop = self.approximated_loop_epoch, self.iteration_count
        self.frame, self.path, log.epoch, log.entries = frame, 0, 0, []
        self.approximated_loop_epoch, self.iteration_count = 0, 1
        self.constructor_depth += 1
        statement = frame.statement  # it may be the one that looked up the name
        try:
            with self.modes.override(grad=TRUE, inference=False, autocast=False):
                yield
        except PathTerminated:
            pass
        finally:
            self.constructor_depth -= 1
            frame.statement = statement
            self.frame, self.path, log.epoch, log.entries = saved_context
            self.approximated_loop_epoch, self.iteration_count = saved_loop

    def _record_outcome(self, region: ControlRegion, value: AbstractValue) -> None:
        exit_epoch, next_epoch = self.undo_log.epoch, self.undo_log.start_epoch()
        changes = self.undo_log.get_changes(region.log_length, next_epoch, region.local_scope)
        region.outcomes.append(BranchOutcome(self.path, changes, exit_epoch, value))

    def _merge_outcomes(self, outcomes: list[BranchOutcome], shared: Guard) -> AbstractValue:
        self.undo_log.start_epoch()
        if len(outcomes) == 1:
            for (_, key), (scope, value) in outcomes[0].changes.items():
                self.store(scope, key, value)
            return outcomes[0].value
        slots = {slot: scope for o in outcomes for slot, (scope, _) in o.changes.items()}
        guarded = [(outcome.path & ~shared, outcome) for outcome in outcomes]
        for slot, scope in slots.items():
            unchanged = scope, scope.get(slot[1], ABSENT)
            options = [
                (guard, outcome.changes.get(slot, unchanged)[1])
                for guard, outcome in guarded
                if not 0 < outcome.epoch < scope.epoch  # exited before the scope existed
            ]
            if options:
                self.store(scope, slot[1], self._join_options(options))
        return self._join_options([(guard, outcome.value) for guard, outcome in guarded])

    def _join_options(self, options: list[tuple[Guard, AbstractValue]]) -> AbstractValue:
        value_count = 0
        for _, value in options:
            value_count += len(value.options) if type(value) is GuardedUnion else 1
        self.budget.consume_values(value_count)
        value = join_values(options)
        if self.policy.is_precise or not isinstance(value, GuardedUnion):
            return value
        if len(value.options) <= LIMITS.max_unpruned_union_size:
            return value
        pruned = [
            (g, v) for g, v in value.options if not (g & UNCERTAIN and isinstance(v, TensorValue))
        ]
        return GuardedUnion(tuple(pruned)) if 0 < len(pruned) < len(value.options) else value
