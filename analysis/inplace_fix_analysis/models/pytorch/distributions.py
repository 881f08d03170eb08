"""`torch.distributions`. A distribution is an unknown value that stores its arguments."""

from inplace_fix_analysis.domain.autograd_graph import create_node, get_grad_edges, record_saves
from inplace_fix_analysis.domain.escape_analysis import read_and_escape
from inplace_fix_analysis.domain.frames import CallArguments, EvaluationSite
from inplace_fix_analysis.domain.reachability import get_tensors, read_reachable
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.storage import AbstractDType, GradNode, Origin
from inplace_fix_analysis.domain.values import (
    NONE,
    AbstractValue,
    DistributionCall,
    TensorValue,
    get_facts,
)
from inplace_fix_analysis.interpreter.unknown_values import (
    PASSED_OUTSIDE,
    call_unknown,
    get_unknown_part,
    store_in_unknown,
)
from inplace_fix_analysis.ops import OUT
from inplace_fix_analysis.ops.distributions import DISTRIBUTIONS

DISTRIBUTION_METHODS = frozenset({"log_prob", "rsample", "entropy", "sample"})


def create_distribution(state: InterpreterState, name: str, call: CallArguments) -> AbstractValue:
    kind = DISTRIBUTIONS.get(name)
    if kind is None or call.unknown_args or call.has_unknown_kwargs:
        return call_unknown(state, call, name)
    arguments = {key: call.get_argument(index, key) for index, key in enumerate(kind.parameters)}
    tensors = read_reachable(state, state.create_sequence(arguments.values()), call.site)
    node = create_node(state, get_grad_edges(state, tensors))
    distribution = state.create_unknown(Origin.FOREIGN, node, name)
    distribution.storage.site = call.site
    get_facts(distribution).distribution = DistributionCall(kind, call.site, arguments)
    for key, value in arguments.items():
        if not kind.normalizes:
            store_in_unknown(state, distribution, f"argument {key}", value)
        elif node:
            _save_parameter(state, call.site, name, node, value)
    return distribution


def is_distribution(value: TensorValue) -> bool:
    return bool(value.facts and value.facts.distribution)


def get_distribution_attribute(
    state: InterpreterState, site: EvaluationSite, distribution: TensorValue, name: str
) -> AbstractValue:
    constructor = get_facts(distribution).distribution
    if name == "probs" and constructor and constructor.arguments.get("logits", NONE) is not NONE:
        if name not in (distribution.attributes or ()):
            result = call_distribution_method(state, distribution, name, CallArguments(site, []))
            store_in_unknown(state, distribution, name, result)
    else:  # an attribute such as `mean` may be the argument itself
        read_and_escape(state, distribution, site, PASSED_OUTSIDE)
    return get_unknown_part(state, distribution, site, name)


def call_distribution_method(
    state: InterpreterState, distribution: TensorValue, name: str, call: CallArguments
) -> AbstractValue:
    site = call.site
    tensors = read_reachable(state, state.create_sequence([distribution, *call.get_values()]), site)
    edges = get_grad_edges(state, tensors) if name != "sample" else []
    node = create_node(state, edges)
    result = state.create_tensor(site, node, AbstractDType())
    constructor = get_facts(distribution).distribution
    if node is None or constructor is None:
        return result
    parameter_edges = get_grad_edges(state, [(0, distribution)])
    for key in constructor.kind.saves.get(name, ()):
        if key in (OUT, "value"):
            saved = result if key == OUT else call.get_argument(0, "value")
            record_saves(state, site, name, node, get_tensors(state, saved), parameter_edges)
        else:
            _save_parameter(state, constructor.site, name, node, constructor.arguments[str(key)])
    return result


def _save_parameter(
    state: InterpreterState,
    site: EvaluationSite,
    operation: str,
    node: GradNode,
    value: AbstractValue,
) -> None:
    tensors = get_tensors(state, value)
    if edges := get_grad_edges(state, tensors):
        record_saves(state, site, operation, node, tensors, edges)
