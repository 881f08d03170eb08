"""Starts a pass: a script from its first line, or a function with symbolic arguments."""

import ast
import re
from collections.abc import Iterable
from functools import partial

from inplace_fix_analysis.ast_utils import FunctionNode, find_last_return
from inplace_fix_analysis.domain.autograd_graph import create_assumed_leaf, get_grad_edges
from inplace_fix_analysis.domain.conditions import create_likely_condition
from inplace_fix_analysis.domain.frames import CallArguments, EvaluationSite, Frame
from inplace_fix_analysis.domain.join import join_values
from inplace_fix_analysis.domain.path_conditions import (
    CALLER_DEPENDENT,
    UNCERTAIN,
    BudgetExceeded,
    Guard,
)
from inplace_fix_analysis.domain.policy import AnalysisPolicy
from inplace_fix_analysis.domain.reachability import (
    GuardedTensors,
    get_children,
    get_reachable_tensors,
    get_tensors,
    read_reachable,
)
from inplace_fix_analysis.domain.state import InterpreterState, PassStopped, PathTerminated
from inplace_fix_analysis.domain.storage import BOOL, LONG, Origin
from inplace_fix_analysis.domain.values import (
    NONE,
    AbstractValue,
    Class,
    Function,
    GeneratorValue,
    Instance,
    MappingValue,
    Partial,
    Scalar,
    SequenceValue,
    SlotTable,
    TensorValue,
)
from inplace_fix_analysis.driver.process_tuning import raise_recursion_limit
from inplace_fix_analysis.interpreter.attributes import store_attribute
from inplace_fix_analysis.interpreter.calls import call_value
from inplace_fix_analysis.interpreter.classes import (
    bind_method,
    find_member,
    find_method,
    instantiate_class,
    is_module,
)
from inplace_fix_analysis.interpreter.functions import evaluate_default
from inplace_fix_analysis.interpreter.iteration import convert_to_sequence
from inplace_fix_analysis.interpreter.names import load_name
from inplace_fix_analysis.interpreter.record_fields import is_dataclass
from inplace_fix_analysis.interpreter.statements import execute_block
from inplace_fix_analysis.interpreter.unknown_values import create_overridable_default
from inplace_fix_analysis.limits import LIMITS
from inplace_fix_analysis.models.pytorch.backward import run_backward
from inplace_fix_analysis.models.pytorch.custom_functions import apply_custom_function
from inplace_fix_analysis.models.pytorch.grad_modes import override_grad_mode
from inplace_fix_analysis.plugins import import_submodules
from inplace_fix_analysis.project.database import Project
from inplace_fix_analysis.project.entry_points import EntryPoint
from inplace_fix_analysis.project.file_index import get_code_facts, merge_facts
from inplace_fix_analysis.project.module import is_import_statement
from inplace_fix_analysis.project.naming_heuristics import (
    NO_GRAD_ARGUMENT,
    is_array_code,
    is_data_path,
)

_SCALAR_TYPES = re.compile(
    r"(int|float|bool|str|None|Optional|Union|Literal|typing|dtype|device|torch|[\W\d]|'\w*')+"
)
_NON_DATA_TYPE = re.compile(
    r"(?i)array|image|config|arg(ument)?s|namespace|module|model|loader|cache"
)
_STATIC_DECORATORS = frozenset({"staticmethod", "classmethod"})
_TENSOR_TYPE = re.compile(r"(?:Optional\[)?(?:torch\.)?(\w*)Tensor\]?(?: \| None)?")

import_submodules("inplace_fix_analysis.models")


def create_state(project: Project, entry: EntryPoint, policy: AnalysisPolicy) -> InterpreterState:
    module = project.get_module(entry.path)
    frame = Frame(
        module, SlotTable(0), lazy_bindings=module.bindings if entry.name else module.imports
    )
    return InterpreterState(project, frame, policy)


@raise_recursion_limit()
def execute_entry_point(state: InterpreterState, entry: EntryPoint) -> bool:
    """Returns False if a limit stopped the pass. The events before that remain in the trace."""
    try:
        if entry.name:
            _call_entry_point(state, entry)
        else:
            state.frame.scope["__name__"] = Scalar("__main__", exact=True)
            body = state.frame.module.source.tree.body
            execute_block(state, [s for s in body if not is_import_statement(s)])
    except PathTerminated:
        pass
    except BudgetExceeded, PassStopped, RecursionError:
        return False
    finally:
        state.path = 0
    return True


def may_override(state: InterpreterState, method: EntryPoint) -> bool:
    """Whether a base class may call `method`."""
    cls = state.frame.scope.get(method.top_name)
    if not isinstance(cls, Class) or set(cls.external_bases) - {"torch.nn.Module"}:
        return True
    return any(get_code_facts(base.node).uses(method.last_name) for base in cls.ancestors[1:])


def _call_entry_point(state: InterpreterState, entry: EntryPoint) -> None:
    state.modes.training = Scalar(condition=state.conditions.create_condition(no=UNCERTAIN))
    state.undo_log.global_stores = [] if state.policy.is_precise else None
    # A caller that looks it up by a computed name is not analyzed, so its casts may reach it.
    state.modes.mixed_precision = state.policy.is_precise and state.frame.module.has_indirect_casts
    top_name, _, method_name = entry.name.partition(".")
    callee = next(iter(state.get_options(load_name(state, top_name))))[1]
    receiver: AbstractValue = NONE
    if isinstance(cls := callee, Class):
        site = EvaluationSite(state.frame, cls.node, None)
        if any("autograd" in base for base in cls.external_bases):
            _apply_autograd_function(state, site, cls)
            return
        method = find_member(state, cls, method_name) if method_name else None
        is_static = isinstance(method, Function) and method.decorators & _STATIC_DECORATORS
        receiver = cls if is_static else _construct_instance(state, site, cls)
        if not isinstance(receiver, (Instance, Class)) or method_name == "__init__":
            return
        method = find_member(state, cls, method_name or "forward")
        method = method or find_member(state, cls, "__call__")
        callee = bind_method(method, receiver) if method else receiver
    state.argument_caveat = _get_argument_caveat(state, receiver)
    _limit_inlining(state, LIMITS.max_entry_call_cost)
    is_forward = isinstance(receiver, Instance) and not method_name
    _call_symbolically(state, callee, receiver, is_forward)
    _call_unused_functions(state, entry)


def _apply_autograd_function(state: InterpreterState, site: EvaluationSite, cls: Class) -> None:
    forward = find_member(state, cls, "forward")
    if isinstance(forward, Function):
        bound_count = 0 if find_member(state, cls, "setup_context") else 1
        call = _create_arguments(state, site, forward, bound_count, is_forward=True)
        call.args, call.kwargs = [*call.args, *call.kwargs.values()], {}
        _simulate_caller(state, forward, apply_custom_function(state, cls, call), NONE)


def _get_argument_caveat(state: InterpreterState, receiver: AbstractValue) -> Guard:
    """The guard under which a symbolic argument requires grad."""
    module, root = state.frame.module, state.project.root
    if is_array_code(module, root) and not (isinstance(receiver, Instance) and receiver.is_module):
        return UNCERTAIN
    return CALLER_DEPENDENT if module.uses_other_backends or is_data_path(module.path, root) else 0


def _limit_inlining(state: InterpreterState, additional_cost: int) -> None:
    if state.policy.inlined_lines is not None:
        state.budget.limit_inlining(additional_cost)


def _call_symbolically(
    state: InterpreterState, callee: AbstractValue, receiver: AbstractValue, is_forward: bool
) -> None:
    function = callee.function if isinstance(callee, Partial) else callee
    if not isinstance(function, Function):
        if isinstance(callee, Instance) and callee.is_module and callee.construction_site:
            site = EvaluationSite(state.frame, callee.construction_site.node, None)
            call = CallArguments(site, [_create_argument(state, "input", "Tensor", None, True)])
            _simulate_caller(state, None, call_value(state, callee, call), callee)
        return
    site, bound_count = (
        EvaluationSite(state.frame, function.node, None),
        int(callee is not function),
    )
    create_call = partial(_create_arguments, state, site, function, bound_count, is_forward)
    with override_grad_mode(state, enabled=_is_grad_enabled(state, function)):
        write_count = len(state.trace.writes)
        call = create_call()
        results = [_call_eagerly(state, callee, call)]
        written = [write.tensor.storage for write in state.trace.writes[write_count:]]
        if is_forward and any(s.origin is Origin.STATE and s.saves for s in written):
            # The caller decides whether two calls precede one backward.
            call_again = partial(_call_eagerly, state, callee, create_call())
            repeats = state.conditions.create_condition(yes=CALLER_DEPENDENT)
            branches = (repeats.yes, call_again), (repeats.no, lambda: NONE)
            results.append(state.fork_branches([*branches]))
        state.trace.returns_layers |= _has_layers(state, results[0]) and results[0] is not receiver
        outputs = _collect_stored_outputs(state, call.get_values())
        outputs += _collect_possible_outputs(state, [receiver, *results], write_count)
        for _, result in (option for value in results for option in state.get_options(value)):
            if isinstance(result, Instance) and result.is_module and not outputs:
                if result is not receiver and not result.is_skipped:
                    forward = find_method(state, result, "forward") or result
                    _call_symbolically(state, forward, result, is_forward=True)
                    return
        _simulate_caller(state, function, state.create_sequence(results), receiver, outputs)


def _is_grad_enabled(state: InterpreterState, function: Function) -> bool:
    """Autograd does not record the kernel of a custom operator, or the code of an optimizer."""
    module = state.frame.module
    if getattr(function.node, "name", None) in module.facts.operator_kernels:
        return False
    return not module.is_optimizer_module or get_code_facts(function.node).has_training_call


def _has_layers(state: InterpreterState, value: AbstractValue) -> bool:
    items = value.items if isinstance(value, SequenceValue) else [value]
    options = (option for item in items for _, option in state.get_options(item))
    return any(
        isinstance(option, Partial)
        or (isinstance(option, Instance) and option.is_module and not option.cls)
        for option in options
    )


def _call_eagerly(
    state: InterpreterState, callee: AbstractValue, call: CallArguments
) -> AbstractValue:
    result = call_value(state, callee, call)
    return (
        convert_to_sequence(state, result, call.site)
        if isinstance(result, GeneratorValue)
        else result
    )


def _simulate_caller(
    state: InterpreterState,
    function: Function | None,
    result: AbstractValue,
    receiver: AbstractValue,
    other_outputs: Iterable[tuple[Guard, TensorValue]] = (),
) -> None:
    """An unknown caller may read every reachable value, and may backpropagate the outputs."""
    site = EvaluationSite(state.frame, state.frame.module.source.tree.body[0], None)
    if function:
        node, frame = function.node, Frame(function.closure.module, SlotTable(0))
        statement = find_last_return(node.body) if isinstance(node.body, list) else None
        site = EvaluationSite(frame, statement or node, statement)
    read_reachable(state, receiver, site, modules=True)
    outputs = read_reachable(state, result, site)
    first = result.items[0] if isinstance(result, SequenceValue) and result.items else NONE
    if isinstance(first, MappingValue) and "loss" in first.entries:
        outputs = get_tensors(state, first.entries["loss"])
    outputs = [*outputs, *other_outputs]
    returns_self = first is receiver is not NONE  # for method chaining, not for a backward
    if not returns_self and not any(backward.gradient_event for backward in state.trace.backwards):
        edges = get_grad_edges(state, outputs)
        run_backward(state, site if site.statement else None, edges, set(), False)


def _collect_stored_outputs(
    state: InterpreterState, arguments: Iterable[AbstractValue]
) -> GuardedTensors:
    """The tensors that the entry point stored in its arguments, as in `results["loss"] = loss`."""
    stored = (value for argument in arguments for value in get_children(argument))
    return get_reachable_tensors(state.create_sequence(stored))


def _collect_possible_outputs(
    state: InterpreterState, owners: list[AbstractValue], write_count: int
) -> GuardedTensors:
    """What only some callers backpropagate: attributes, and arguments written in place."""
    options = (option for owner in owners for _, option in state.get_options(owner))
    attributes = (v for o in options if isinstance(o, Instance) for v in o.attributes.values())
    tensors = get_tensors(state, state.create_sequence(attributes))
    writes = state.trace.writes[write_count:]
    tensors += [(w.guard, w.tensor) for w in writes if w.tensor.storage.origin is Origin.ARGUMENT]
    return [
        (guard | CALLER_DEPENDENT, tensor)
        for guard, tensor in tensors
        if tensor.autograd.node and tensor.autograd.node.edges
    ]


def _call_unused_functions(state: InterpreterState, entry: EntryPoint) -> None:
    """Calls the nested functions that were returned or passed to unknown code."""
    for index, function in enumerate(list(state.nested_functions)):
        has_write = get_code_facts(function.node).has_write
        is_relevant = has_write or isinstance(function.node, FunctionNode)
        if is_relevant and function not in state.called_functions:
            if index < LIMITS.max_uncalled_functions:
                _call_symbolically(state, function, NONE, is_forward=False)
            elif has_write:
                state.trace.truncated_entries.add(entry)


def _construct_instance(state: InterpreterState, site: EvaluationSite, cls: Class) -> AbstractValue:
    if state.policy.is_prepass:
        return Instance(cls, cls.external_bases, state.create_scope(), site, is_module(cls))
    initializer = find_member(state, cls, "__init__")
    call = CallArguments(site, [], has_unknown_kwargs=is_dataclass(cls))
    if isinstance(initializer, Function):
        call = _create_arguments(
            state, site, initializer, 1, is_forward=False, origin=Origin.OPTION
        )
    # A rewrite of `{"inplace": True}` needs every layer that is constructed from that dict.
    has_options = state.policy.is_precise and "inplace" in get_code_facts(cls.node).strings
    _limit_inlining(
        state, LIMITS.max_options_constructor_cost if has_options else LIMITS.max_constructor_cost
    )
    instance = instantiate_class(state, cls, call)
    if isinstance(instance, Instance):
        _widen_attributes(state, site, instance)
    return instance


def _widen_attributes(state: InterpreterState, site: EvaluationSite, instance: Instance) -> None:
    """Other code may have reassigned the attributes that `__init__` set to a constant."""
    reassigned = merge_facts(
        [
            member
            for cls in (instance.cls.ancestors if instance.cls else ())
            for member in cls.node.body
            if isinstance(member, FunctionNode) and member.name != "__init__"
        ]
    ).self_assignments
    for name, value in list(instance.attributes.items()):
        if (
            not (isinstance(name, str) and isinstance(value, Scalar) and value.exact)
            or value.literal
        ):
            continue
        if value.value is None and state.policy.is_precise:
            unchanged, changed = state.conditions.create_guard_pair(no=UNCERTAIN)
            widened = join_values(
                [(unchanged, value), (changed, state.create_unknown(Origin.STATE))]
            )
        elif name in reassigned and value.value is not None:
            widened = create_overridable_default(state, name, value)
        elif isinstance(value.value, bool):
            widened = Scalar(value.value, condition=create_likely_condition(state, value.value))
        else:
            continue
        store_attribute(state, site, instance, name, widened)


def _create_arguments(
    state: InterpreterState,
    site: EvaluationSite,
    function: Function,
    bound_count: int,
    is_forward: bool,
    origin: Origin = Origin.ARGUMENT,
) -> CallArguments:
    """Symbolic arguments for all but the first `bound_count` parameters of `function`."""
    signature = function.node.args
    positional = signature.posonlyargs + signature.args
    defaults = [None] * (len(positional) - len(signature.defaults)) + signature.defaults
    call = CallArguments(site, [], has_unknown_kwargs=signature.kwarg is not None)
    pairs = list(
        zip(positional + signature.kwonlyargs, defaults + signature.kw_defaults, strict=True)
    )
    for index, (parameter, default) in enumerate(pairs[bound_count:], bound_count):
        default_value = evaluate_default(state, function, default) if default else None
        annotation = ast.unparse(parameter.annotation).strip("'") if parameter.annotation else ""
        value = _create_argument(
            state,
            parameter.arg,
            annotation,
            default_value,
            is_forward and index == bound_count,
            origin,
        )
        if index < len(positional):
            call.args.append(value)
        else:
            call.kwargs[parameter.arg] = value
    if signature.vararg:
        call.unknown_args = _create_argument(state, "inputs", "", None, False, origin)
    return call


def _create_argument(
    state: InterpreterState,
    name: str,
    annotation: str,
    default: AbstractValue | None,
    is_input: bool,
    origin: Origin = Origin.ARGUMENT,
) -> AbstractValue:
    if isinstance(default, Scalar) and type(default.value) is int:
        return Scalar(default.value, is_size=default.value > 0)
    if default is not None and not (isinstance(default, Scalar) and default.value is None):
        return create_overridable_default(state, name, default)
    if default is not None and "inplace" in name:
        return create_overridable_default(state, name, default)
    if annotation and _SCALAR_TYPES.fullmatch(annotation):
        return Scalar()
    value = state.create_unknown(origin, name=name)
    tensor_type = _TENSOR_TYPE.fullmatch(annotation)
    value.storage.is_known_tensor = tensor_type is not None
    if tensor_type and tensor_type[1] in ("Long", "Int", "Bool", "Byte"):
        value.dtype = BOOL if tensor_type[1] == "Bool" else LONG
    elif origin is Origin.ARGUMENT and ("Tensor" in annotation or not annotation):
        value.autograd.node = create_assumed_leaf(value.storage, state.argument_caveat)
    elif "Tensor" in annotation and "Callable" not in annotation:
        caveat = state.argument_caveat | CALLER_DEPENDENT
        value.autograd.node = create_assumed_leaf(value.storage, caveat)
    elif origin is Origin.ARGUMENT and not _NON_DATA_TYPE.search(annotation):
        value.storage.has_tensor_fields = not NO_GRAD_ARGUMENT.search(name.lower())
    value.storage.feeds_tensor = is_input
    return value
