"""The operations on library objects that the interpreter delegates to `models/`."""

import ast
from collections.abc import Callable

from inplace_fix_analysis.domain.frames import CallArguments, EvaluationSite
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.values import AbstractValue, Class, Instance, TensorValue
from inplace_fix_analysis.write_facts import WriteKind


class Hook[**Parameters, Result]:
    """Declares a signature. The interpreter calls it, and one model implements it."""

    def __init__(self, declaration: Callable[Parameters, Result]) -> None:
        self._implementation = declaration

    def implement(self, function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        self._implementation = function
        return function

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        return self._implementation(*args, **kwargs)


@Hook
def get_tensor_attribute(
    state: InterpreterState, site: EvaluationSite, tensor: AbstractValue, name: str, /
) -> AbstractValue:
    """`tensor.name`, where `tensor` may be an unknown value or a union of them."""
    raise NotImplementedError


@Hook
def set_tensor_attribute(
    state: InterpreterState,
    site: EvaluationSite,
    tensor: TensorValue,
    name: str,
    value: AbstractValue,
    /,
) -> None:
    """`tensor.name = value`."""
    raise NotImplementedError


@Hook
def call_tensor_method(
    state: InterpreterState, tensor: AbstractValue, name: str, call: CallArguments, /
) -> AbstractValue:
    """`tensor.name(...)`."""
    raise NotImplementedError


@Hook
def apply_tensor_operator(
    state: InterpreterState,
    method_name: str,
    call: CallArguments,
    kind: WriteKind = WriteKind.METHOD,
    /,
) -> AbstractValue:
    """An operator, as the tensor method `method_name`. The receiver is the first argument."""
    raise NotImplementedError


@Hook
def load_tensor_index(
    state: InterpreterState, site: EvaluationSite, tensor: AbstractValue, index: AbstractValue, /
) -> AbstractValue:
    """`tensor[index]`."""
    raise NotImplementedError


@Hook
def store_tensor_index(
    state: InterpreterState,
    site: EvaluationSite,
    tensor: AbstractValue,
    index: AbstractValue,
    value: AbstractValue,
    operator: type | None = None,
    /,
) -> None:
    """`tensor[index] = value`, or the augmented assignment with `operator`."""
    raise NotImplementedError


@Hook
def get_tensor_row(
    state: InterpreterState, site: EvaluationSite, index: int, tensor: TensorValue, /
) -> TensorValue:
    """Item `index` of an iteration over `tensor`."""
    raise NotImplementedError


@Hook
def call_unknown_value(
    state: InterpreterState, callee: TensorValue, call: CallArguments, /
) -> AbstractValue:
    """`callee(...)`, where `callee` may be a layer."""
    raise NotImplementedError


@Hook
def call_module(state: InterpreterState, module: Instance, call: CallArguments, /) -> AbstractValue:
    """`module(...)`."""
    raise NotImplementedError


@Hook
def call_unmodeled_external(
    state: InterpreterState, name: str, call: CallArguments, /
) -> AbstractValue:
    """A call of `name`, from a package with no model."""
    raise NotImplementedError


@Hook
def get_inherited_attribute(
    state: InterpreterState, owner: Instance, name: str, /
) -> AbstractValue | None:
    """`owner.name`, if a base class outside the project provides it."""
    raise NotImplementedError


@Hook
def call_inherited_method(
    state: InterpreterState, receiver: Instance | Class, name: str, call: CallArguments, /
) -> AbstractValue:
    """`receiver.name(...)`, inherited from a class outside the project."""
    raise NotImplementedError


@Hook
def record_attribute_read(
    state: InterpreterState, owner: Instance, name: str, node: ast.expr | ast.stmt, /
) -> None:
    """Called before `owner.name` is read."""
    raise NotImplementedError


@Hook
def record_submodule_write(
    state: InterpreterState,
    site: EvaluationSite,
    module: Instance,
    name: str,
    value: AbstractValue,
    /,
) -> None:
    """Called before `module.name = value` is stored."""
    raise NotImplementedError
