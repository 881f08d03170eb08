"""Evaluating `isinstance`."""

from inplace_fix_analysis.domain.conditions import (
    combine_option_conditions,
    create_constant_condition,
    get_memoized_condition,
)
from inplace_fix_analysis.domain.path_conditions import NEVER, BranchCondition
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.values import (
    NO_VALUE,
    AbstractValue,
    Class,
    External,
    Function,
    Instance,
    MappingValue,
    Partial,
    Scalar,
    SequenceValue,
    TensorValue,
)
from inplace_fix_analysis.ops import find_layer

_BUILTIN_TYPES = {cls.__name__: cls for cls in (int, float, str, bool, list, tuple, dict)}
_CALLABLE_TYPES: dict[type, str] = {
    Class: "type",
    Function: "types.FunctionType",
    Partial: "functools.partial",
}
_ABSTRACT_TYPES = {
    "Sequence": (list, tuple, str),
    "Iterable": (list, tuple, str, dict),
    "Mapping": (dict,),
    "Number": (int, float),
    "List": (list,),
    "Tuple": (tuple,),
    "Dict": (dict,),
}


def evaluate_isinstance(
    state: InterpreterState, value: AbstractValue, class_info: AbstractValue
) -> BranchCondition:
    if isinstance(class_info, SequenceValue):
        condition = NEVER
        for cls in class_info.items:
            is_instance = evaluate_isinstance(state, value, cls)
            condition = state.conditions.combine_or(condition, is_instance)
        return condition
    return combine_option_conditions(
        state, value, lambda option: _evaluate_for_option(state, option, class_info)
    )


def _evaluate_for_option(
    state: InterpreterState, value: AbstractValue, cls: AbstractValue
) -> BranchCondition:
    outcome = _decide_isinstance(value, cls)
    if outcome is not None:
        return create_constant_condition(outcome)
    name = cls.name if isinstance(cls, External) else cls
    if isinstance(value, TensorValue):
        value.storage.is_type_tested = True
    if isinstance(value, (TensorValue, Instance)) or (
        isinstance(value, Scalar) and not value.exact
    ):
        condition = get_memoized_condition(state, value, ("isinstance", name))
        if isinstance(value, TensorValue) and name == "torch.Tensor" and value.base is None:
            value.storage.tensor_guard = condition.yes
        return condition
    return state.conditions.create_condition()


def _decide_isinstance(value: AbstractValue, cls: AbstractValue) -> bool | None:
    if isinstance(value, TensorValue) and not value.storage.is_known_tensor:
        return None
    if isinstance(cls, Class):
        return isinstance(value, Instance) and value.cls is not None and cls in value.cls.ancestors
    if not isinstance(cls, External):
        return None
    short_name = cls.name.rpartition(".")[2]
    if cls.name in _CALLABLE_TYPES.values():
        is_layer_class = isinstance(value, External) and find_layer(value.name)
        if actual_type := _CALLABLE_TYPES.get(Class if is_layer_class else type(value)):
            # A `Partial` may also be a bound method.
            return (
                None if isinstance(value, Partial) and not value.kwargs else cls.name == actual_type
            )
    if isinstance(value, Instance):
        return _decide_for_instance(value, cls.name, short_name)
    if isinstance(value, TensorValue):
        if short_name == "Parameter":
            return value.storage.is_parameter
        if cls.name in ("torch.Tensor", "numpy.ndarray"):
            return cls.name == ("numpy.ndarray" if value.created_as_array else "torch.Tensor")
        return False if short_name in (*_BUILTIN_TYPES, "Sequence", "Mapping") else None
    if cls.name.startswith(("torch.", "numpy.ndarray")) and short_name != "Size":
        return False
    if cls.name.startswith("enum.") and isinstance(value, SequenceValue | MappingValue):
        return False
    types = _ABSTRACT_TYPES.get(short_name) or _BUILTIN_TYPES.get(cls.name)
    if types is None:
        return None
    if isinstance(value, Scalar):
        if value.value is NO_VALUE:
            may_match = isinstance(0, types) or isinstance(0.0, types) or types in (str, bool)
            return None if may_match else False
        return isinstance(value.value, types)
    if isinstance(value, (SequenceValue, MappingValue)):
        return issubclass(value.kind if isinstance(value, SequenceValue) else dict, types)
    return False if isinstance(value, (Class, External)) else None


def _decide_for_instance(value: Instance, name: str, short_name: str) -> bool | None:
    if name in value.external_bases or (name == "torch.nn.Module" and value.is_module):
        return True
    if short_name.startswith("_"):  # _BatchNorm, _ConvNd
        return any(short_name[1:].removesuffix("Nd") in base for base in value.external_bases)
    installed = [c for c in value.cls.ancestors if c.frame.module.is_installed] if value.cls else []
    if any(cls.node.name == short_name for cls in installed):
        return True
    has_known_bases = all(base.startswith("torch.") for base in value.external_bases)
    return False if has_known_bases and short_name not in _ABSTRACT_TYPES else None
