"""Whether the events of a trace can occur in one execution."""

from collections.abc import Callable, Iterable

from inplace_fix_analysis.domain.events import BackwardEvent, WriteEvent
from inplace_fix_analysis.domain.path_conditions import (
    CALLER_DEPENDENT,
    CAVEATS,
    UNCERTAIN,
    ConditionTable,
    Guard,
    is_contradictory,
)
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.storage import Edge, GradNode, Origin
from inplace_fix_analysis.findings import Severity
from inplace_fix_analysis.limits import LIMITS
from inplace_fix_analysis.project import naming_heuristics

_EXTERNAL_ORIGINS = (Origin.ARGUMENT, Origin.STATE, Origin.FOREIGN)


def get_severity(guard: Guard) -> Severity:
    return Severity.WARNING if guard & CALLER_DEPENDENT else Severity.ERROR


def get_inference_caveat(state: InterpreterState, write: WriteEvent) -> Guard:
    """`CALLER_DEPENDENT` if names suggest inference code and the pass has no explicit backward."""
    if any(backward.gradient_event for backward in state.trace.backwards):
        return 0
    frames, storage = [site.frame for site in write.site.iterate_call_stack()], write.tensor.storage
    entry_frame = next((frame for frame in reversed(frames) if frame.function), frames[0])
    is_serving = naming_heuristics.is_inference_path(entry_frame.module.path, state.project.root)
    is_external = storage.origin in _EXTERNAL_ORIGINS and not storage.is_parameter
    for_inference = (
        (is_serving and entry_frame.name != "forward")
        or (is_external and naming_heuristics.DECODING_STATE.search(storage.name))
        or any(naming_heuristics.is_prediction_name(frame.name) for frame in frames)
    )
    return CALLER_DEPENDENT if for_inference else 0


def _get_source_guard(node: GradNode) -> Guard | None:
    """The guard under which `node` is a leaf that requires grad, or None."""
    if node.assumed_argument is None:
        return 0 if node.leaf else None
    caveat, storage = node.assumed_argument
    is_tensor = storage.is_known_tensor or storage.feeds_tensor
    if storage.is_integral or not (is_tensor or storage.is_probable_tensor):
        return None
    return caveat if is_tensor else caveat | CALLER_DEPENDENT


class GraphSearch:
    def __init__(self, conditions: ConditionTable) -> None:
        self._conditions = conditions
        self._steps = 0
        self._no_grad_nodes: set[GradNode] = set()  # no path from these reaches a leaf
        self._requires_grad_nodes: set[GradNode] = set()
        self._backward_paths: dict[tuple[BackwardEvent, GradNode, Guard], Guard | None] = {}

    @property
    def is_exhausted(self) -> bool:
        """Whether the step limit was reached, so that a search may have missed a path."""
        return self._steps >= LIMITS.max_search_steps

    def find_grad_path(self, edges: list[Edge], guard: Guard) -> Guard | None:
        """`guard` extended by a feasible path from `edges` to a leaf that requires grad."""
        if not self.may_need_grad(edges):
            return None
        return self._find_path(edges, guard, _get_source_guard, 0)

    def may_need_grad(self, edges: list[Edge]) -> bool:
        """A fast precheck for `find_grad_path` that ignores branch conditions."""
        visited: set[GradNode] = set()
        pending = list(edges)
        while pending:
            guard, node = pending.pop()
            if guard & UNCERTAIN or node in visited or node in self._no_grad_nodes:
                continue
            source = _get_source_guard(node)
            if node in self._requires_grad_nodes or (source is not None and not source & UNCERTAIN):
                if len(edges) == 1:
                    self._requires_grad_nodes.add(edges[0][1])
                return True
            visited.add(node)
            pending += node.edges
        self._no_grad_nodes |= visited
        return False

    def find_backward_path(
        self, backward: BackwardEvent, target: GradNode, guard: Guard
    ) -> Guard | None:
        """`guard` extended by a feasible path from the roots of `backward` to `target`."""
        if target not in backward.reached:
            return None
        guard |= backward.guard
        key = backward, target, guard  # one step overwrites all the parameters of a layer
        if key not in self._backward_paths:
            self._backward_paths[key] = self._find_path(
                backward.roots, guard, lambda node: 0 if node is target else None, target.time
            )
        path = self._backward_paths[key]
        freed = target.freed_guard if target.freed_at < backward.time else None
        # Backward through a freed graph is a different error, which no rewrite of a write fixes.
        return None if path is None or (freed is not None and not freed & ~path) else path

    def _find_path(
        self,
        edges: Iterable[Edge],
        guard: Guard,
        goal: Callable[[GradNode], Guard | None],
        min_time: int,
    ) -> Guard | None:
        """The guard of a feasible path from `edges` to a goal, preferably without caveats."""
        for excluded in (CAVEATS, UNCERTAIN):
            visits: dict[GradNode, list[Guard]] = {}
            pending = [(guard | edge, node) for edge, node in edges]
            while pending and self._steps < LIMITS.max_search_steps:
                self._steps += 1
                path, node = pending.pop()
                if path & excluded or node.time < min_time or is_contradictory(path):
                    continue
                earlier = visits.setdefault(node, [])
                if len(earlier) == LIMITS.max_node_visits or any(g & path == g for g in earlier):
                    continue
                earlier.append(path)
                extra = goal(node)
                if extra is not None and not extra & excluded:
                    if self._conditions.is_feasible(path | extra):
                        return path | extra
                pending += [(path | edge, parent) for edge, parent in node.edges]
        return None
