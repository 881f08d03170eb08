"""Reading and setting attributes."""

import ast
import copy

from inplace_fix_analysis.ast_utils import FunctionNode, is_changed_as_dict
from inplace_fix_analysis.domain import model_hooks
from inplace_fix_analysis.domain.escape_analysis import IN_CONTAINER, mark_escaped, read_and_escape
from inplace_fix_analysis.domain.frames import CallArguments, EvaluationSite
from inplace_fix_analysis.domain.join import join_values
from inplace_fix_analysis.domain.path_conditions import UNCERTAIN
from inplace_fix_analysis.domain.reachability import get_true_literals
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.storage import Origin
from inplace_fix_analysis.domain.values import (
    NONE,
    AbstractValue,
    Class,
    External,
    Function,
    GuardedUnion,
    Instance,
    MappingValue,
    Method,
    ModuleValue,
    Partial,
    Scalar,
    SequenceValue,
    Super,
    TensorValue,
    get_constant,
    get_derived_value,
)
from inplace_fix_analysis.interpreter import (
    calls,
    classes,
    deferred_modules,
    mappings,
    names,
    package_calls,
    unknown_values,
)
from inplace_fix_analysis.ops import find_layer
from inplace_fix_analysis.project import naming_heuristics

_NUMERIC_CONSTANTS = frozenset(
    {"math.pi", "math.e", "math.inf", "numpy.pi", "numpy.inf", "torch.pi", "torch.inf"}
)
DYNAMIC_PREFIX = "?"  # of the keys of attributes whose names are computed at run time
_PROPERTY_DECORATORS = frozenset({"property", "cached_property"})


def load_attribute(
    state: InterpreterState, owner: AbstractValue, name: str, node: ast.expr | ast.stmt
) -> AbstractValue:
    if name in ("__dict__", "_modules"):
        record_namespace_access(state, owner, node)
    if isinstance(owner, Instance):
        if owner.deferred_constructor and name not in ("to", "apply", "parameters", "modules"):
            deferred_modules.run_deferred_constructor(state, owner)
        if owner.is_skipped and not owner.deferred_constructor:
            deferred_modules.record_submodule_access(state, owner, owner.attributes.get(name), name)
        model_hooks.record_attribute_read(state, owner, name, node)
        if name == "inplace":
            _record_inplace_read(state, owner)
        value = owner.attributes.get(name)
        if value is not None and type(value) is not GuardedUnion:
            return value
        return state.fill_absent(value, lambda: _load_inherited(state, owner, name, node))
    if isinstance(owner, External):
        if name == "__name__" and find_layer(owner.name):
            return Scalar(owner.name.rpartition(".")[2], exact=True)
        qualified = f"{owner.name}.{name}"
        state.trace.uses_channels_last |= name.startswith("channels_last")
        if qualified in ("numpy.newaxis", "torch.newaxis"):
            return Scalar(None, exact=True)
        return Scalar() if qualified in _NUMERIC_CONSTANTS else names.get_external(qualified)
    if isinstance(owner, TensorValue):
        return model_hooks.get_tensor_attribute(state, state.create_site(node), owner, name)
    if isinstance(owner, GuardedUnion):
        return state.fork_kinds(owner, lambda kind: _load_from_kind(state, kind, name, node))
    if isinstance(owner, ModuleValue):
        if name == "__dict__":
            unknown_values.mark_callers_unresolved(state, owner)
        member = names.load_module_member(state, owner.module, name)
        return member or state.create_unknown(name=name)
    if isinstance(owner, Super):
        return _load_from_super(state, owner, name)
    if isinstance(owner, Class):
        if member := classes.find_member(state, owner, name):
            return classes.bind_method(member, owner)
        return Scalar(owner.node.name, True) if name == "__name__" else Method(owner, name)
    if isinstance(owner, SequenceValue) and name in owner.fields:
        return owner.items[owner.fields.index(name)]
    if isinstance(owner, Scalar) and name == "type":  # `device.type`
        return Scalar()
    if isinstance(owner, Function) and name == "__name__":
        return Scalar(getattr(owner.node, "name", "<lambda>"))
    if isinstance(owner, Function) and isinstance(owner.wrapper, Instance):
        return load_attribute(state, owner.wrapper, name, node)
    return Method(owner, name)


def _load_from_kind(
    state: InterpreterState, owner: AbstractValue, name: str, node: ast.expr | ast.stmt
) -> AbstractValue:
    if isinstance(owner, GuardedUnion):
        return model_hooks.get_tensor_attribute(state, state.create_site(node), owner, name)
    return load_attribute(state, owner, name, node)


def _load_inherited(
    state: InterpreterState, owner: Instance, name: str, node: ast.expr | ast.stmt
) -> AbstractValue:
    member = classes.find_member(state, owner.cls, name) if owner.cls else None
    if isinstance(member, Function) and not member.decorators.isdisjoint(_PROPERTY_DECORATORS):
        return calls.call_value(state, member, CallArguments(state.create_site(node), [owner]))
    if isinstance(member, TensorValue) and not owner.is_module:  # it may be a descriptor
        escape_attributes(state, owner, state.create_site(node))
    if isinstance(member, Instance) and (getter := classes.find_method(state, member, "__get__")):
        call = CallArguments(state.create_site(node), [owner, owner.cls or NONE])
        return calls.call_value(state, getter, call)
    if member:
        return classes.bind_method(member, owner)
    if name == "__class__":
        return owner.cls or External(owner.external_bases[0])
    if inherited := model_hooks.get_inherited_attribute(state, owner, name):
        return inherited
    if isinstance(owner.content, MappingValue) and name in owner.content.entries:
        return state.narrow_union(owner.content.entries[name])
    if not owner.is_module or name == "__dict__":
        escape_attributes(state, owner, state.create_site(node))
    if name == "__dict__" and not owner.is_module:
        return create_attribute_mapping(state, owner)
    if owner.cls and not name.startswith("__") and not _is_in_getattr(state, owner):
        if fallback := classes.find_method(state, owner, "__getattr__"):
            call = CallArguments(state.create_site(node), [Scalar(name, exact=True)])
            return calls.call_value(state, _skip_inherited_lookup(fallback), call)
    value = get_derived_value(owner, name, lambda: state.create_unknown(Origin.STATE, name=name))
    package_calls.mark_inherited(owner, [value])
    return value


def _skip_inherited_lookup(method: AbstractValue) -> AbstractValue:
    """Reduce `try: return super().__getattr__(name)` to its handler: that lookup has failed."""
    match method:
        case Partial(Function(ast.FunctionDef(body=[*_, ast.Try() as block]) as node) as function):
            if block.handlers and "__getattr__" in ast.unparse(block.body[0]):
                reduced = copy.replace(node, body=[*node.body[:-1], *block.handlers[0].body])
                return Partial(copy.replace(function, node=reduced), method.args)
    return method


def _is_in_getattr(state: InterpreterState, owner: Instance) -> bool:
    """Whether this lookup comes from `owner.__getattr__`, which would recurse."""
    return state.frame.name == "__getattr__" and (state.frame.arguments or [])[:1] == [owner]


def create_attribute_mapping(state: InterpreterState, owner: Instance) -> MappingValue:
    """`vars(owner)`, which shares its slots with `owner`."""
    return MappingValue(owner.attributes, exact=False)


def _record_inplace_read(state: InterpreterState, owner: Instance) -> None:
    """The program reads the `inplace` argument of a layer, so a fix must not change it."""
    if owner.layer:
        state.trace.tested_literals += get_true_literals(
            state, owner.attributes.get("inplace", NONE)
        )


def escape_attributes(state: InterpreterState, owner: AbstractValue, site: EvaluationSite) -> None:
    """Mark the tensors in `owner` as escaped: an unresolved attribute may alias any of them."""
    if state.policy.is_precise:
        if isinstance(owner, Instance) and owner.is_module:
            _record_inplace_read(state, owner)
            owner = state.create_sequence(owner.attributes.values())
        read_and_escape(state, owner, site, "an unresolved attribute may refer to it")


def _load_from_super(state: InterpreterState, proxy: Super, name: str) -> AbstractValue:
    receiver = proxy.receiver
    if not isinstance(receiver, (Instance, Class)):
        return state.create_unknown(name=name)
    cls = receiver.cls if isinstance(receiver, Instance) else receiver
    member = classes.find_member(state, cls, name, after=proxy.current_class) if cls else None
    return classes.bind_method(member, receiver) if member else Method(receiver, name)


def find_attribute(
    state: InterpreterState, owner: AbstractValue, name: str
) -> AbstractValue | None:
    """Return the value of `owner.name`, or None if the pass has not seen it being set."""
    if isinstance(owner, Instance):
        if owner.deferred_constructor:
            deferred_modules.run_deferred_constructor(state, owner)
        value = owner.attributes.get(name)
        return value or (owner.cls and classes.find_member(state, owner.cls, name))
    return classes.find_member(state, owner, name) if isinstance(owner, Class) else None


def resolve_attribute_name(state: InterpreterState, name: AbstractValue) -> str:
    """Return the string in `name`, or a unique key if it is unknown."""
    text = get_constant(name)
    return text if isinstance(text, str) else f"{DYNAMIC_PREFIX}{state.advance_clock()}"


def store_attribute(
    state: InterpreterState,
    site: EvaluationSite,
    owner: AbstractValue,
    name: str,
    value: AbstractValue,
) -> None:
    if not isinstance(owner, TensorValue):
        mark_escaped(state, [value], IN_CONTAINER)
    elif name == "forward":  # the replacement may keep tensors, as a hook does
        state.trace.has_forward_hook = state.trace.hooks_unknown_module = True
    if isinstance(owner, GuardedUnion):
        state.fork_options(owner, lambda option: store_attribute(state, site, option, name, value))
    elif isinstance(owner, Instance):
        if not _call_attribute_setter(state, site, owner, name, value):
            set_slot(state, site, owner, name, value)
    elif isinstance(owner, TensorValue):
        model_hooks.set_tensor_attribute(state, site, owner, name, value)
    elif isinstance(owner, Class):
        state.store(owner.frame.scope, name, value)
    elif isinstance(owner, ModuleValue):
        state.store(names.get_module_frame(state, owner.module).scope, name, value)
    else:
        is_modeled = isinstance(owner, External) and owner.name.startswith(("builtins", "torch"))
        if is_modeled and isinstance(value, (Function, Partial, Class)):
            state.trace.global_blocker = "the program replaces a function of Python or torch"
        read_and_escape(state, value, site, unknown_values.PASSED_OUTSIDE)


def _call_attribute_setter(
    state: InterpreterState, site: EvaluationSite, owner: Instance, name: str, value: AbstractValue
) -> bool:
    """Call the property setter or `__setattr__` for `name`. Return whether there was one."""
    if owner.cls is None:
        return False
    if setter := classes.find_property_setter(owner.cls, name):
        calls.call_value(state, setter, CallArguments(site, [owner, value]))
        return True
    if owner.is_module or naming_heuristics.is_utility_class_name(owner.cls.node.name):
        return False
    hook, key = classes.find_member(state, owner.cls, "__setattr__"), Scalar(name, exact=True)
    if isinstance(hook, Function):
        calls.call_value(state, hook, CallArguments(site, [owner, key, value]))
        return True
    if isinstance(owner.content, MappingValue) and (hook or "__dict__" in owner.attributes):
        mappings.set_entry(state, owner.content, key, value)  # its attributes are its items
        return True
    return False


def set_slot(
    state: InterpreterState, site: EvaluationSite, owner: Instance, name: str, value: AbstractValue
) -> None:
    mark_escaped(state, [value], IN_CONTAINER)
    if owner.deferred_constructor:
        deferred_modules.run_deferred_constructor(state, owner)
    if owner.is_skipped:
        deferred_modules.record_submodule_access(state, owner, value, name)
    if owner.is_module:
        model_hooks.record_submodule_write(state, site, owner, name, value)
    state.store(owner.attributes, name, value)


def record_namespace_access(state: InterpreterState, owner: AbstractValue, node: ast.AST) -> None:
    """`node` is `vars(owner)`, or its `__dict__` or `_modules`, which the program may change."""
    if state.policy.is_precise and is_changed_as_dict(state.frame.statement, node):
        record_computed_store(state, owner)
        if getattr(owner, "is_module", False):
            state.trace.global_blocker = "the program changes a model through its dict"


def record_computed_store(state: InterpreterState, owner: AbstractValue) -> None:
    """The program sets an attribute of `owner` whose name may be that of any constant in it."""
    if isinstance(owner, ModuleValue | Class):
        state.trace.global_blocker = "the program sets a global or class attribute by reflection"
    elif isinstance(owner, Instance) and state.policy.is_precise:
        ancestors = owner.cls.ancestors if owner.cls else []
        bindings = [cls.frame.lazy_bindings for cls in ancestors if cls.frame.lazy_bindings]
        class_names = (n for b in bindings for n in b if not isinstance(b[n][-1][0], FunctionNode))
        for name in dict.fromkeys([*owner.attributes, *class_names]):
            value = find_attribute(state, owner, name) if isinstance(name, str) else None
            if isinstance(value, Scalar) and value.exact and name != "training":
                guards = state.conditions.create_guard_pair(no=UNCERTAIN)
                options = value, state.create_unknown(name=str(name))
                state.store(owner.attributes, name, join_values(zip(guards, options, strict=True)))
