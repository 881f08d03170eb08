"""Binding constructor arguments to the fields of dataclasses and named tuples."""

import ast
from typing import NamedTuple

from inplace_fix_analysis.domain.frames import CallArguments
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.values import AbstractValue, Class
from inplace_fix_analysis.interpreter import classes, unknown_values


class _Field(NamedTuple):
    is_positional: bool
    is_init_only: bool  # an `InitVar`


def is_dataclass(cls: Class) -> bool:
    for ancestor in cls.ancestors:
        if "__init__" in (ancestor.frame.lazy_bindings or ()):
            return False
        if any("dataclass" in ast.unparse(d) for d in ancestor.node.decorator_list):
            return True
    return False


def _list_fields(cls: Class) -> dict[str, _Field]:
    fields = {}
    for ancestor in reversed(cls.ancestors):
        decorators = ancestor.node.decorator_list
        is_keyword_only = any(_has_keyword(node, "kw_only", True) for node in decorators)
        for statement in ancestor.node.body:
            if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name):
                annotation, default = ast.unparse(statement.annotation), statement.value
                if "KW_ONLY" in annotation:
                    is_keyword_only = True
                elif "ClassVar" not in annotation:
                    is_named = is_keyword_only or _has_keyword(default, "kw_only", True)
                    is_positional = not is_named and not _has_keyword(default, "init", False)
                    fields[statement.target.id] = _Field(is_positional, "InitVar" in annotation)
    return fields


def bind_fields(
    state: InterpreterState, cls: Class, call: CallArguments
) -> tuple[dict[str, AbstractValue], list[AbstractValue]]:
    """Return the field values by name, and the arguments of `__post_init__`."""
    fields = _list_fields(cls)
    positional_names = [name for name, field in fields.items() if field.is_positional]
    arguments = dict(zip(positional_names, call.args, strict=False)) | call.kwargs
    values = {name: arguments.get(name) or _get_default(state, cls, name, call) for name in fields}
    init_only_values = [values.pop(name) for name, field in fields.items() if field.is_init_only]
    return values, init_only_values


def _get_default(
    state: InterpreterState, cls: Class, name: str, call: CallArguments
) -> AbstractValue:
    value = classes.find_member(state, cls, name) or state.create_unknown(name=name)
    return unknown_values.widen_default(state, call, name, value)


def _has_keyword(call: ast.expr | None, name: str, value: bool) -> bool:
    keywords = call.keywords if isinstance(call, ast.Call) else []
    return any(k.arg == name and getattr(k.value, "value", None) is value for k in keywords)
