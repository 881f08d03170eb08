"""Finds the parameters of a torch callable, from Python or from its ATen schemas."""

import inspect
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._jit_internal import boolean_dispatched

from inplace_fix_analysis.ops import Key
from tools.op_table.calls import Function


@dataclass
class MergedSignature:
    """The union of all overloads. A parameter has its position in the longest that has it."""

    positions: dict[str, int] = field(default_factory=dict)
    defaults: dict[str, object] = field(default_factory=dict)
    names: set[str] = field(default_factory=set)
    operands: set[str] = field(default_factory=set)
    """The slots that can hold tensors; "*" if any number of them can."""
    is_method: bool = False
    returns_list: bool = False
    result_count: int = 1
    """How many tensors or lists of tensors it returns, by its first schema."""

    def get_slot(self, key: Key) -> str:
        return str(self.positions.get(key, key) if isinstance(key, str) else key)

    def add_parameter(self, name: str, position: int | None, takes_tensor: bool) -> None:
        if name not in self.names and position is not None:
            self.positions[name] = position
        self.names.add(name)
        if takes_tensor:
            self.operands.add(name if position is None else str(position))

    def format_parameters(self) -> str:
        """Return the table's format: "input dim|other keepdim"."""
        columns = range(max(self.positions.values(), default=-1) + 1)
        return " ".join(
            "|".join(name for name, position in self.positions.items() if position == column) or "_"
            for column in columns
        )


def get_schemas(aten_name: str) -> list[Any]:
    """Return the overloads that Python exposes, without `out=` forms and TorchScript builtins."""
    schemas = torch._C._jit_get_schemas_for_operator(f"aten::{aten_name}")
    return [
        schema
        for schema in schemas
        if torch._C._dispatch_has_kernel(get_overload_name(schema))
        and not any(argument.is_out for argument in schema.arguments)
    ]


def get_overload_name(schema: Any) -> str:
    return f"{schema.name}.{schema.overload_name}".rstrip(".")


def get_signature(function: Function, is_method: bool) -> MergedSignature:
    schemas = get_schemas(function.__name__)
    if inspect.isfunction(function):
        signature = get_python_signature(function)
    else:
        signature = _get_aten_signature(schemas, is_method)
    results = [str(result.type) for schema in schemas for result in schema.returns]
    signature.returns_list = "List[Tensor]" in results
    if schemas:
        signature.result_count = sum("Tensor" in str(result.type) for result in schemas[0].returns)
    signature.is_method = is_method
    if is_method:
        signature.operands.add("0")
    return signature


def get_python_signature(function: Function) -> MergedSignature:
    if function in boolean_dispatched:
        function = boolean_dispatched[function]["if_false"]
    signature = MergedSignature()
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        annotation = str(parameter.annotation)
        if parameter.kind is parameter.VAR_POSITIONAL:
            if parameter.name in ("tensors", "args", "matrices", "tensors_and_pattern"):
                signature.operands.add("*")
        elif parameter.kind is not parameter.VAR_KEYWORD:
            name = "input" if parameter.name == "self" else parameter.name
            by_position = parameter.kind is not parameter.KEYWORD_ONLY
            takes_tensor = "Tensor" in annotation and name != "out"
            signature.add_parameter(name, position if by_position else None, takes_tensor)
            if parameter.default is not parameter.empty:
                signature.defaults[name] = parameter.default
    return signature


def _get_aten_signature(schemas: list[Any], is_method: bool) -> MergedSignature:
    signature = MergedSignature()
    for schema in sorted(schemas, key=_get_overload_sort_key):
        arguments = list(schema.arguments)
        if is_method:  # `x.where(condition, y)` is `where(condition, x, y)`
            arguments.sort(key=lambda argument: argument.name != "self")
        for position, argument in enumerate(arguments):
            name = "input" if argument.name == "self" else argument.name
            takes_tensor = "Tensor" in str(argument.type)
            signature.add_parameter(name, None if argument.kwarg_only else position, takes_tensor)
            if argument.has_default_value():
                signature.defaults.setdefault(name, argument.default_value)
    return signature


def _get_overload_sort_key(schema: Any) -> tuple[int, str]:
    return -sum(not argument.kwarg_only for argument in schema.arguments), schema.overload_name
