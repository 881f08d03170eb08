"""Dicts that top-level calls, item assignments and decorators fill at import time.

Modules are evaluated one name at a time, so these statements run only when their key is missing.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePath
from weakref import WeakKeyDictionary

from inplace_fix_analysis.ast_utils import FunctionNode
from inplace_fix_analysis.domain.frames import CallArguments
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.values import (
    NONE,
    AbstractValue,
    Function,
    MappingValue,
    get_constant,
)
from inplace_fix_analysis.interpreter import calls, expressions, names, statements
from inplace_fix_analysis.limits import LIMITS
from inplace_fix_analysis.project.file_index import merge_facts
from inplace_fix_analysis.project.module import Module
from inplace_fix_analysis.source import SourceError

# Any other top-level call may be the body of an unrelated script.
_REGISTERING_CALL = re.compile(r"regist|add|update|setdefault", re.IGNORECASE)
_registrations: WeakKeyDictionary[Module, dict[str, list[ast.stmt]]] = WeakKeyDictionary()


def find_registered_entry(
    state: InterpreterState, mapping: MappingValue, key: str, searches_project: bool = True
) -> AbstractValue | None:
    """Run the top-level statements that mention `key`, until one adds it to `mapping`."""
    for module in _iterate_candidate_modules(state, key, searches_project):
        for statement in _select_registrations(module, key):
            frame = names.get_module_frame(state, module)
            # The other statements of a script run in order.
            if frame.lazy_bindings is module.bindings or hasattr(statement, "decorator_list"):
                with state.run_at_import_time(frame):
                    _execute_registration(state, statement, mapping)
                if key in mapping.entries:
                    state.trace.registries.add(mapping)
                    mapping.exact = False
                    return state.narrow_union(mapping.entries[key])
    return None


def load_tested_entry(
    state: InterpreterState, container: AbstractValue, key: AbstractValue
) -> None:
    """Before `key in container`: run the registration of `key` in the modules that are loaded."""
    if isinstance(container, MappingValue) and not container.entries.epoch:
        if isinstance(text := get_constant(key), str) and text not in container.entries:
            find_registered_entry(state, container, text, searches_project=False)


def _iterate_candidate_modules(
    state: InterpreterState, key: str, searches_project: bool
) -> Iterator[Module]:
    yield from list(state.globals)
    if not searches_project:
        return
    for path in state.project.original.list_files_with_word(key)[: LIMITS.max_caller_files]:
        try:
            module = state.project.get_module(path)
            if path.endswith(".py") and module.source.tree.body:
                yield module
        except SourceError:  # reported only if the file is among the input paths
            continue


def _select_registrations(module: Module, key: str) -> list[ast.stmt]:
    if module not in _registrations:
        _registrations[module] = _index_registrations(module)
    index = _registrations[module]
    # A registry may normalize the case of its keys.
    return sorted(
        {*index.get(key, ()), *index.get(key.lower(), ())}, key=lambda s: (s.lineno, s.col_offset)
    )


def _index_registrations(module: Module) -> dict[str, list[ast.stmt]]:
    """Maps each key to the top-level statements that may register it."""
    index = defaultdict(list)
    for statement in module.source.tree.body:
        if parts := _get_key_expressions(statement):
            facts = merge_facts(parts)
            for key in facts.strings.union(facts.variables, facts.attributes):
                index[key].append(statement)
            if isinstance(statement, ast.ClassDef | FunctionNode):
                index[statement.name].append(statement)
    return index


def _get_key_expressions(statement: ast.stmt) -> list[ast.expr]:
    """The parts of `statement` that may contain a key that it registers."""
    match statement:
        case ast.Expr(ast.Call() as call) if _REGISTERING_CALL.search(ast.unparse(call.func)):
            return [call]
        case ast.Assign([ast.Subscript(slice=index)]):
            return [index]
    return getattr(statement, "decorator_list", [])


def _execute_registration(
    state: InterpreterState, statement: ast.stmt, mapping: MappingValue
) -> None:
    """Runs `statement`, or its decorators that may fill `mapping`, once in each pass."""
    if not isinstance(statement, ast.ClassDef | FunctionNode):
        if _mark_executed(state, statement):
            statements.execute_statement(state, statement)
        return
    function_count = len(state.nested_functions)
    for decorator in reversed(statement.decorator_list):
        if _may_fill_mapping(state, decorator, mapping) and _mark_executed(state, decorator):
            definition = names.load_name(state, statement.name)
            call = CallArguments(state.create_site(decorator), [definition])
            calls.call_value(state, expressions.evaluate_expression(state, decorator), call)
    del state.nested_functions[function_count:]


def _mark_executed(state: InterpreterState, node: ast.AST) -> bool:
    """Returns False if `node` is already marked."""
    is_new = node not in state.stable_values
    state.stable_values[node] = NONE
    return is_new


def _may_fill_mapping(state: InterpreterState, decorator: ast.expr, mapping: MappingValue) -> bool:
    """A plain function reaches a global of another file only by importing from that file."""
    frame = mapping.defining_frame
    head = decorator.func if isinstance(decorator, ast.Call) else decorator
    if frame is None or frame.parent or not isinstance(head, ast.Name):
        return True
    function = names.load_name(state, head.id)
    if not isinstance(function, Function) or function.closure.parent:
        return True
    module, owner = function.closure.module, frame.module
    if module is owner or _REGISTERING_CALL.search(head.id):
        return True
    owner_name = PurePath(owner.package_directory or owner.path).stem
    return any(
        name == owner_name or (name in owner.bindings and name not in owner.imports)
        for name in module.facts.imported
    )
