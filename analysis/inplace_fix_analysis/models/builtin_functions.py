"""Built-in functions and `operator`. Those on iterables are in `iterable_functions`."""

import ast
from collections.abc import Callable
from functools import partial

from inplace_fix_analysis.domain.conditions import (
    combine_option_conditions,
    create_constant_condition,
    create_likely_condition,
    evaluate_presence,
    evaluate_truth,
    get_memoized_condition,
)
from inplace_fix_analysis.domain.escape_analysis import NOT_MODELED, mark_escaped
from inplace_fix_analysis.domain.frames import CallArguments
from inplace_fix_analysis.domain.join import join_values
from inplace_fix_analysis.domain.model_registry import (
    Model,
    Retention,
    register_model,
    register_models,
)
from inplace_fix_analysis.domain.path_conditions import BranchCondition
from inplace_fix_analysis.domain.reachability import get_tensors, get_true_literals, read_reachable
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.tensor_evidence import is_tensor_operand
from inplace_fix_analysis.domain.values import (
    NONE,
    AbstractValue,
    Class,
    External,
    Function,
    GuardedUnion,
    Instance,
    MappingValue,
    ModuleValue,
    Partial,
    Scalar,
    SequenceValue,
    SliceValue,
    Super,
    TensorValue,
    get_constant,
    get_facts,
)
from inplace_fix_analysis.interpreter.attributes import (
    DYNAMIC_PREFIX,
    create_attribute_mapping,
    escape_attributes,
    find_attribute,
    load_attribute,
    record_computed_store,
    record_namespace_access,
    resolve_attribute_name,
    set_slot,
    store_attribute,
)
from inplace_fix_analysis.interpreter.item_selection import join_other_items, select_any_item
from inplace_fix_analysis.interpreter.mappings import fill_mapping
from inplace_fix_analysis.interpreter.names import load_module_member
from inplace_fix_analysis.interpreter.operators import apply_binary_operator, apply_inplace_operator
from inplace_fix_analysis.interpreter.optional_layers import contains_layer
from inplace_fix_analysis.interpreter.type_tests import evaluate_isinstance
from inplace_fix_analysis.interpreter.unknown_hooks import record_unknown_hook
from inplace_fix_analysis.interpreter.unknown_values import (
    call_unknown,
    create_overridable_default,
    mark_callers_unresolved,
)
from inplace_fix_analysis.interpreter.value_predicates import (
    has_constant,
    is_proven_tensor,
    is_setting,
)
from inplace_fix_analysis.limits import LIMITS
from inplace_fix_analysis.models.pytorch.module_tree import iterate_modules
from inplace_fix_analysis.models.pytorch.op_dispatch import apply_tensor_method
from inplace_fix_analysis.ops import find_layer, find_op
from inplace_fix_analysis.project.file_index import get_code_facts

_ATTRIBUTE_GETTER = "operator.attrgetter()"


def _create_number_model(compute: Callable[..., object] | None) -> Model:
    def run_model(state: InterpreterState, call: CallArguments) -> AbstractValue:
        for value in call.get_values():
            read_reachable(state, value, call.site)
        has_only_positional = call.args and not call.kwargs and not call.unknown_args
        if compute and has_only_positional and all(map(has_constant, call.args)):
            exact = all(getattr(arg, "exact", False) for arg in call.args)
            try:
                result = Scalar(compute(*map(get_constant, call.args)), exact)
                get_facts(result).is_setting = any(map(is_setting, call.args))
                return result
            except TypeError, ValueError, OverflowError:
                pass
        return Scalar()

    return run_model


def _convert_to_text(
    compute: Callable[..., object], state: InterpreterState, call: CallArguments
) -> AbstractValue:
    """The text of a model shows its `inplace` arguments. That matters unless it is only logged."""
    model, statement = call.get_argument(0), call.site.statement
    is_logged = isinstance(statement, ast.Expr) and call.site.node in getattr(
        statement.value, "args", ()
    )
    if isinstance(model, Instance) and model.is_module and not is_logged:
        for _, layer in iterate_modules(model):
            state.trace.tested_literals += get_true_literals(
                state, layer.attributes.get("inplace", NONE)
            )
    return _create_number_model(compute)(state, call)


def _create_extremum_model(compute: Callable[..., object]) -> Model:
    def run_model(state: InterpreterState, call: CallArguments) -> AbstractValue:
        number = _create_number_model(compute)(state, call)
        tensors = [tensor for value in call.args for _, tensor in get_tensors(state, value)]
        candidates = list(filter(is_proven_tensor, tensors))
        return select_any_item(state, [*candidates, number]) if candidates else number

    return run_model


@register_model("abs", retention=Retention.NONE)
def _call_abs(state: InterpreterState, call: CallArguments) -> AbstractValue:
    if is_tensor_operand(state, call.get_argument(0)):
        return apply_tensor_method(state, "abs", call)
    return _create_number_model(abs)(state, call)


@register_model("getattr", retention=Retention.NONE)
def _call_getattr(state: InterpreterState, call: CallArguments) -> AbstractValue:
    owner, name = call.get_argument(0), get_constant(call.get_argument(1))
    options = owner.options if isinstance(owner, GuardedUnion) else ()
    if any(isinstance(option, ModuleValue) for _, option in options):
        return join_values(
            (guard, _call_getattr(state, call.replace_args([option, *call.args[1:]])))
            for guard, option in options
        )
    mark_escaped(state, call.args[2:], NOT_MODELED)  # the default may be returned
    if isinstance(name, str) and (
        getattr(call.args[1], "exact", False) or find_attribute(state, owner, name)
    ):
        is_missing = not any(find_attribute(state, owner, key) for key in (name, "__getattr__"))
        if call.args[2:] and isinstance(owner, Instance) and is_missing:
            return create_overridable_default(state, name, call.args[2], supplied=False)
        return load_attribute(state, owner, name, call.site.node)
    if get_code_facts(call.site.frame.scope_node).computes_hook_name:
        record_unknown_hook(state, owner, "register_forward_hook")
    escape_attributes(state, owner, call.site)
    mark_callers_unresolved(state, owner)
    if isinstance(owner, Instance):
        slots = owner.attributes.items()
        return select_any_item(
            state, [v for key, v in slots if str(key).startswith(DYNAMIC_PREFIX)]
        )
    unknown = state.create_unknown(name="dtype" if getattr(owner, "name", "") == "torch" else "")
    if isinstance(name, str) and isinstance(owner, ModuleValue | External):
        example = load_attribute(state, owner, name, call.site.node)  # `name` is only a default
        if isinstance(owner, ModuleValue):
            return join_other_items(state, example, _list_other_members(state, owner, example))
        if not isinstance(example, External) or find_layer(example.name) or find_op(example.name):
            guards = state.conditions.create_guard_pair()
            return join_values(zip(guards, (example, unknown), strict=True))
    return unknown


def _list_other_members(
    state: InterpreterState, owner: ModuleValue, example: AbstractValue
) -> list[AbstractValue]:
    """The members of `owner` that another name could select in place of `example`."""
    module = owner.module
    if not state.policy.is_precise:
        return []
    if module.bindings.star_imports or len(module.bindings) > LIMITS.max_alternative_entries:
        return [state.create_unknown()]
    members = (load_module_member(state, module, name) for name in module.bindings)
    return [m for m in members if isinstance(m, Class | Function | Partial) and m is not example]


@register_model("operator.attrgetter")
def _create_attribute_getter(state: InterpreterState, call: CallArguments) -> AbstractValue:
    is_simple = len(call.args) == 1 and "." not in str(get_constant(call.args[0]))
    return (
        Partial(External(_ATTRIBUTE_GETTER), (*call.args,))
        if is_simple
        else call_unknown(state, call)
    )


@register_model(_ATTRIBUTE_GETTER)
def _call_attribute_getter(state: InterpreterState, call: CallArguments) -> AbstractValue:
    return _call_getattr(state, call.replace_args(call.args[::-1]))


@register_model("setattr")
def _call_setattr(state: InterpreterState, call: CallArguments) -> AbstractValue:
    key = call.get_argument(1)
    name = resolve_attribute_name(state, key)
    if not getattr(key, "exact", False) and not contains_layer(call.get_argument(2)):
        record_computed_store(state, call.get_argument(0))
    store_attribute(state, call.site, call.get_argument(0), name, call.get_argument(2))
    return NONE


@register_model("object.__setattr__")
def _call_object_setattr(state: InterpreterState, call: CallArguments) -> AbstractValue:
    owner, name = call.get_argument(0), get_constant(call.get_argument(1))
    if not isinstance(owner, Instance) or not isinstance(name, str):
        return call_unknown(state, call)
    set_slot(state, call.site, owner, name, call.get_argument(2))
    return NONE


@register_model("hasattr", retention=Retention.NONE)
def _call_hasattr(state: InterpreterState, call: CallArguments) -> AbstractValue:
    owner, name = call.get_argument(0), get_constant(call.get_argument(1))
    if isinstance(name, str) and (slot := find_attribute(state, owner, name)):
        return state.create_boolean(evaluate_presence(state, slot))
    if isinstance(owner, Instance) and owner.layer and name == "inplace":
        return Scalar(False, True)
    if isinstance(owner, (TensorValue, Instance)):
        return state.create_boolean(get_memoized_condition(state, owner, ("hasattr", name)))
    return Scalar()


@register_model("super", retention=Retention.NONE)
def _call_super(state: InterpreterState, call: CallArguments) -> AbstractValue:
    frame = state.frame
    while frame.parent and not (frame.function and frame.function.owner):
        frame = frame.parent
    if not frame.function or not frame.function.owner or not frame.arguments:
        return state.create_unknown()
    after = call.get_argument(0)
    return Super(after if isinstance(after, Class) else frame.function.owner, frame.arguments[0])


@register_model("type", retention=Retention.NONE)
def _call_type(state: InterpreterState, call: CallArguments) -> AbstractValue:
    value = call.get_argument(0)
    if isinstance(value, Instance):
        return value.cls or External(value.external_bases[0])
    if isinstance(value, SequenceValue):
        return External(value.kind.__name__)
    return state.create_unknown()


def _create_operator_model(op_type: type, in_place: bool) -> Model:
    apply = apply_inplace_operator if in_place else apply_binary_operator
    return lambda state, call: apply(
        state, call.site, op_type, call.get_argument(0), call.get_argument(1)
    )


@register_model("locals", "vars", "eval", "exec")
def _read_all_variables(state: InterpreterState, call: CallArguments) -> AbstractValue:
    """`locals()` and `eval` can read every variable."""
    mark_callers_unresolved(state, call.get_argument(0))
    escape_attributes(state, call.get_argument(0), call.site)
    record_namespace_access(state, call.get_argument(0), call.site.node)
    read_reachable(state, state.create_sequence(state.frame.scope.values()), call.site)
    if isinstance(owner := call.get_argument(0), Instance) and not owner.is_module:
        return create_attribute_mapping(state, owner)
    return state.create_unknown()


@register_model("slice")
def _create_slice(state: InterpreterState, call: CallArguments) -> AbstractValue:
    start, stop = call.args[:2] if len(call.args) > 1 else (NONE, call.get_argument(0))
    return SliceValue((start, stop, call.get_argument(2)))


@register_model("torch.is_tensor", retention=Retention.NONE)
def _call_is_tensor(state: InterpreterState, call: CallArguments) -> AbstractValue:
    condition = evaluate_isinstance(state, call.get_argument(0), External("torch.Tensor"))
    return state.create_boolean(condition)


@register_model("isinstance", retention=Retention.NONE)
def _call_isinstance(state: InterpreterState, call: CallArguments) -> AbstractValue:
    condition = evaluate_isinstance(state, call.get_argument(0), call.get_argument(1))
    return state.create_boolean(condition)


@register_model("bool", retention=Retention.NONE)
def _call_bool(state: InterpreterState, call: CallArguments) -> AbstractValue:
    return state.create_boolean(evaluate_truth(state, call.get_argument(0)))


@register_model("dict", "frozendict", "collections.OrderedDict")
def _create_dict(state: InterpreterState, call: CallArguments) -> AbstractValue:
    return fill_mapping(state, state.create_mapping([]), call)


@register_model("callable", retention=Retention.NONE)
def _call_callable(state: InterpreterState, call: CallArguments) -> AbstractValue:
    def evaluate_option(value: AbstractValue) -> BranchCondition:
        if isinstance(value, Scalar) and not value.exact:  # a caller may pass a class instead
            return create_likely_condition(state, False)
        if isinstance(value, Scalar | SequenceValue | MappingValue | Function | Partial | Class):
            return create_constant_condition(isinstance(value, Function | Partial | Class))
        return state.conditions.create_condition()

    condition = combine_option_conditions(state, call.get_argument(0), evaluate_option)
    return state.create_boolean(condition)


_OPERATORS = {"add": ast.Add, "sub": ast.Sub, "mul": ast.Mult, "truediv": ast.Div}
_READ_ONLY_FUNCTIONS = ("print", "any", "all", "format", "issubclass")
register_models(
    {function.__name__: _create_number_model(function) for function in (int, float, round)}
    | {function.__name__: partial(_convert_to_text, function) for function in (str, repr)}
    | dict.fromkeys(_READ_ONLY_FUNCTIONS, _create_number_model(None))
    | {f"operator.{name}": _create_operator_model(op, False) for name, op in _OPERATORS.items()}
    | {f"operator.i{name}": _create_operator_model(op, True) for name, op in _OPERATORS.items()},
    Retention.NONE,
)
register_models({"min": _create_extremum_model(min), "max": _create_extremum_model(max)})
register_model("id")(_create_number_model(None))
