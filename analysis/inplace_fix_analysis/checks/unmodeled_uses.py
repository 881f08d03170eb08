"""The tensors whose gradient or value unmodeled code may read, at any time."""

import ast
from weakref import WeakKeyDictionary

from inplace_fix_analysis.ast_utils import get_last_name
from inplace_fix_analysis.domain.frames import EvaluationSite
from inplace_fix_analysis.domain.reachability import get_reachable_tensors
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.storage import AutogradMeta
from inplace_fix_analysis.domain.values import AbstractValue, External, Function, TensorValue
from inplace_fix_analysis.project.file_index import get_code_facts
from inplace_fix_analysis.project.gradient_readers import has_hidden_reader

# These neither read a gradient nor call anything that does.
_GRADIENT_FREE_CALLEES = ("torch.optim.lr_scheduler.", "torch.save")
_GRADIENT_FREE_ATTRIBUTES = frozenset({"state_dict", "load_state_dict", "defaults"})

_observed_leaves: WeakKeyDictionary[InterpreterState, set[AutogradMeta]] = WeakKeyDictionary()


def find_observed_leaves(state: InterpreterState) -> set[AutogradMeta]:
    """The leaves whose gradient may have a use that `Trace.gradient_events` lacks."""
    if state not in _observed_leaves:
        trace = state.trace
        calls = [call for b in trace.backwards if b.site for call in b.site.iterate_call_stack()]
        scripts = (c.frame.module.path for c in calls if c.statement and not c.frame.function)
        names = {call.frame.name for call in calls}, trace.skipped_names | trace.unresolved_names
        if trace.reads_unknown_gradient or has_hidden_reader(
            state.project, *names, next(scripts, "")
        ):
            leaves = {leaf for event in trace.gradient_events for leaf in event.leaves}
            leaves |= {node.leaf for b in trace.backwards for node in b.reached if node.leaf}
        else:
            values = [value for value, site in trace.exposed_values if not _ignores_gradients(site)]
            leaves = {tensor.autograd for tensor in find_exposed_tensors(state, values)}
        _observed_leaves[state] = leaves
    return _observed_leaves[state]


def find_exposed_tensors(state: InterpreterState, values: list[AbstractValue]) -> list[TensorValue]:
    """The tensors in `values` and their modules, and in the globals that their functions name."""
    for value in dict.fromkeys(values):
        if isinstance(value, Function):
            names = get_code_facts(value.node).variables
            values = [*values, *(v for name, v in value.closure.scope.items() if name in names)]
    reachable = get_reachable_tensors(state.create_sequence(values), modules=True)
    return [tensor for _, tensor in reachable]


def _ignores_gradients(site: EvaluationSite | None) -> bool:
    if site is None or isinstance(site.node, ast.stmt):
        return False
    name = get_last_name(site.node.func if isinstance(site.node, ast.Call) else site.node)
    head = site.operands[0][1] if site.operands else None
    if isinstance(head, External):
        return f"{head.name}.{name}".startswith(_GRADIENT_FREE_CALLEES)
    return name in _GRADIENT_FREE_ATTRIBUTES
