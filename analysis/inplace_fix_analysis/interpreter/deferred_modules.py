"""Submodules that are neither constructed nor inlined until a write depends on them.

A model's writes rarely depend on more than the adjacent layers, and each submodule is an entry
point for its own writes. So the first pass skips the project's submodules and records which of
them received or returned a written tensor. The next pass inlines those.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise, starmap

from inplace_fix_analysis.domain.events import WriteEvent
from inplace_fix_analysis.domain.frames import CallArguments
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.storage import Origin
from inplace_fix_analysis.domain.values import (
    AbstractValue,
    Class,
    Function,
    GuardedUnion,
    Instance,
    MappingValue,
    Partial,
    Scalar,
    SequenceValue,
    TensorValue,
    get_derived_value,
)
from inplace_fix_analysis.interpreter import calls, classes, deferred_calls
from inplace_fix_analysis.interpreter.optional_layers import contains_layer
from inplace_fix_analysis.interpreter.value_predicates import is_module_instance
from inplace_fix_analysis.limits import LIMITS
from inplace_fix_analysis.project.file_index import get_code_facts

_SUBMODULE_ACCESSORS = ("children", "named_children", "named_modules", "get_submodule", "_modules")

type _NamedValue = tuple[object, AbstractValue]


def can_defer_module(state: InterpreterState, cls: Class, call: CallArguments) -> bool:
    lines, target_names = state.policy.inlined_lines, state.policy.target_names
    if lines is None or call.site.statement is None or call.site.line in lines:
        return False
    if cls.frame.module.is_installed:  # it is read only because a write depends on it
        return False
    if cls.frame.is_local:  # no other pass analyzes its writes
        facts = get_code_facts(cls.node)
        if facts.may_cause_fault or facts.has_inplace_argument:
            return False
    if targets := target_names.intersection(ancestor.node.name for ancestor in cls.ancestors):
        state.trace.inlined_targets |= targets
        return False
    arguments = call.get_values()
    definitions = (value.node for value in arguments if isinstance(value, (Function, Class)))
    if any(getattr(node, "name", "") in target_names for node in definitions):
        return False
    if any(map(contains_layer, arguments)) and get_code_facts(cls.node).accesses_submodules:
        return False
    # Only this module would call a layer that it receives.
    return not any(
        _causes_write(*part) or _is_inlined_module(part[1]) for part in _iterate_parts(call)
    )


def passes_inplace_argument(call: CallArguments) -> bool:
    """Whether an argument makes the callee write, which its own entry point would not show."""
    return any(starmap(_is_inplace_flag, _iterate_parts(call)))


def _is_inplace_flag(name: object, value: AbstractValue) -> bool:
    return name == "inplace" and type(value) is Scalar and value.literal is not None


def _causes_write(name: object, value: AbstractValue) -> bool:
    """Whether `value` is an in-place flag, or a local function with a write."""
    if type(value) is Function:
        return value.closure.is_local and get_code_facts(value.node).has_write
    return _is_inplace_flag(name, value)


def _is_inlined_module(value: AbstractValue) -> bool:
    return is_module_instance(value) and bool(value.cls) and not value.is_skipped


def _iterate_parts(call: CallArguments) -> Iterator[_NamedValue]:
    """The arguments of `call`, and the layers and options that they contain."""
    parts: list[_NamedValue] = [*(("", value) for value in call.args), *call.kwargs.items()]
    for _ in range(LIMITS.max_inplace_argument_depth):
        yield from parts
        unique = dict.fromkeys(part for part in parts if type(part[1]) not in (Scalar, TensorValue))
        if not (parts := [part for name, value in unique for part in _get_parts(name, value)]):
            break


def _get_parts(name: object, value: AbstractValue) -> Iterable[_NamedValue]:
    match value:
        case Instance(layer=None, content=content):
            return _get_parts(name, content) if value.is_module and content else ()
        case Instance():
            return value.attributes.items()
        case Partial():
            return (value.kwargs or {}).items()
        case MappingValue():
            return value.entries.items()
        case SequenceValue():  # of layers, or a name and its options
            has_options = value.kind is tuple
            return (
                (name, item)
                for item in value.items
                if contains_layer(item) or (has_options and isinstance(item, MappingValue))
            )
        case GuardedUnion():
            return ((name, option) for _, option in value.options)
    return ()


def run_deferred_constructor(state: InterpreterState, instance: Instance) -> None:
    """Runs the constructor now, as if it had run when `instance` was created."""
    assert instance.deferred_constructor is not None
    (call, path), instance.deferred_constructor = instance.deferred_constructor, None
    instance.attributes.epoch = 0
    with state.run_at_import_time(call.site.frame):
        state.path = path
        classes.initialize_instance(state, instance, call)


def record_submodule_access(
    state: InterpreterState, module: Instance, part: AbstractValue | None, name: str
) -> None:
    """Outside code that gets or sets a layer of `module` may change what calling it does."""
    function = state.frame.function
    is_external = not (
        function and function.owner and (state.frame.arguments or [])[:1] == [module]
    )
    if is_external and (name in _SUBMODULE_ACCESSORS or (part and contains_layer(part))):
        module.is_skipped, state.trace.accesses_submodules = False, True


def record_skipped_module(state: InterpreterState, module: Instance) -> None:
    assert module.cls is not None
    state.trace.skipped_names.update(cls.node.name for cls in module.cls.ancestors)


def skip_module_call(
    state: InterpreterState, module: Instance, call: CallArguments
) -> AbstractValue:
    assert module.construction_site is not None and module.cls is not None
    record_skipped_module(state, module)
    if any(starmap(_causes_write, _iterate_parts(call))):
        state.trace.lines_to_inline.add(module.construction_site.line)
    create = partial(state.create_unknown, Origin.STATE, name=module.cls.node.name)
    placeholder = get_derived_value(module, "__call__", create)
    was_unresolved = "forward" in state.trace.unresolved_names
    result = calls.call_value(state, placeholder, call)
    if not was_unresolved:
        state.trace.unresolved_names.discard("forward")
    deferred_calls.mark_skipped_calls(
        state, [module.construction_site.line], [result, *call.get_values()]
    )
    return result


def find_lines_to_inline(state: InterpreterState) -> set[str]:
    """The lines of the skipped calls that returned or received a tensor before its write."""
    return state.trace.lines_to_inline | {
        line
        for write in state.trace.writes
        if write.tensor.storage.skipped_calls and _may_cause_fault(state, write)
        for line, time in write.tensor.storage.skipped_calls
        if time < write.time or not write.tensor.storage.is_known_tensor
    }


def _may_cause_fault(state: InterpreterState, write: WriteEvent) -> bool:
    is_initialization = write.in_constructor and not write.is_grad_enabled
    return not is_initialization and not _is_local_to_context_module(state, write)


def _is_local_to_context_module(state: InterpreterState, write: WriteEvent) -> bool:
    """Whether `write` is local to a module that was inlined only for its results and saves."""
    return any(
        is_context_module(state, site.module)
        and write.tensor.storage.created_at >= inner.frame.started_at
        for inner, site in pairwise(write.site.iterate_call_stack())
    )


def is_context_module(state: InterpreterState, module: Instance | None) -> bool:
    if module is None or module.cls is None or module.construction_site is None:
        return False
    is_target = any(
        ancestor.node.name in state.policy.target_names for ancestor in module.cls.ancestors
    )
    return not is_target and module.construction_site.line in (state.policy.inlined_lines or ())
