"""Calls into packages that have no model, or that only read their arguments."""

import builtins as python_builtins
import sys

from inplace_fix_analysis.domain import model_hooks
from inplace_fix_analysis.domain.escape_analysis import (
    NOT_MODELED,
    escape_value,
    mark_arguments_escaped,
)
from inplace_fix_analysis.domain.frames import CallArguments
from inplace_fix_analysis.domain.model_registry import register_package_model
from inplace_fix_analysis.domain.policy import PackageCall
from inplace_fix_analysis.domain.reachability import get_tensors, read_reachable
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.storage import Origin
from inplace_fix_analysis.domain.tensor_evidence import is_known_tensor
from inplace_fix_analysis.domain.values import (
    AbstractValue,
    Instance,
    MappingValue,
    Scalar,
    SequenceValue,
    get_constant,
    get_facts,
)
from inplace_fix_analysis.interpreter.calls import call_value
from inplace_fix_analysis.interpreter.deferred_modules import run_deferred_constructor
from inplace_fix_analysis.interpreter.optional_layers import forget_layer_positions
from inplace_fix_analysis.interpreter.package_calls import (
    call_definition,
    is_package_name,
    mark_package_calls,
)
from inplace_fix_analysis.interpreter.unknown_values import call_unknown
from inplace_fix_analysis.models.pytorch.module_tree import iterate_modules
from inplace_fix_analysis.models.pytorch.optimizers import create_optimizer, looks_like_optimizer


def _expose_named_layers(state: InterpreterState, call: CallArguments) -> None:
    """Block rewrites if `call` passes a model and layer names: it may return their outputs."""
    parts = (part for value in call.get_values() for part in _list_keys_and_items(value))
    strings = {str(get_constant(part)) for part in parts}
    for model in call.get_values():
        if isinstance(model, Instance) and model.is_module:
            if model.deferred_constructor:
                run_deferred_constructor(state, model)
            children = {name for name, _ in iterate_modules(model) if name}
            if not children.isdisjoint(text.partition(".")[0] for text in strings):
                state.trace.global_blocker = (
                    "its layer names are passed to code outside the project"
                )
                model.is_skipped, state.trace.accesses_submodules = False, True
                model_input = state.create_unknown(Origin.ARGUMENT)
                call_value(state, model, CallArguments(call.site, [model_input]))


def _list_keys_and_items(value: AbstractValue) -> list[AbstractValue]:
    if isinstance(value, MappingValue):
        return [Scalar(key) for key in value.entries if isinstance(key, str)]
    return list(value.items) if isinstance(value, SequenceValue) else []


@register_package_model("math", "os", "logging", "warnings", "time", "json", "re", "sys", "random")
def _call_read_only_package(
    state: InterpreterState, name: str, call: CallArguments
) -> AbstractValue:
    for value in call.get_values():
        read_reachable(state, value, call.site)
    if name in ("math.prod", "math.sumprod") and any(
        is_known_tensor(state, t) for v in call.args for _, t in get_tensors(state, v)
    ):
        return call_unknown(state, call)
    if name.startswith("math."):
        return Scalar()
    if name == "random.shuffle" and isinstance(items := call.get_argument(0), SequenceValue):
        items.ordered = False
        forget_layer_positions(state, items)
    if name.startswith(("random.", "sys.")):
        mark_arguments_escaped(state, call)
    return escape_value(state, state.create_unknown(Origin.FRESH), NOT_MODELED)


@model_hooks.call_unmodeled_external.implement
def _call_unmodeled_external(
    state: InterpreterState, name: str, call: CallArguments
) -> AbstractValue:
    package = name.partition(".")[0]
    if package not in sys.stdlib_module_names and looks_like_optimizer(state, call):
        return create_optimizer(state, "torch.optim.Optimizer", call)
    if read_result := call_definition(state, name, call):
        return read_result
    if state.policy.is_precise:
        _expose_named_layers(state, call)
    result = call_unknown(state, call, name.rpartition(".")[2])
    if package not in sys.stdlib_module_names and package not in vars(python_builtins):
        get_facts(result).may_be_layer = True
    if is_package_name(name):
        mark_package_calls([PackageCall(name, call.site.line)], [result, *call.get_values()])
    return result
