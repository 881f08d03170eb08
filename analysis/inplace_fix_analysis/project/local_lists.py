"""The statements `items[i] += value` that update a list which only its variable refers to."""

import ast
from functools import lru_cache

from inplace_fix_analysis.scopes import (
    Scope,
    find_captured_names,
    iterate_scope_nodes,
)

_COMPUTED = (ast.Call, ast.BinOp)
_OPERATIONS = (ast.BinOp, ast.Compare, ast.AugAssign, ast.Call, ast.keyword, ast.Attribute)


@lru_cache(maxsize=256)
def find_item_updates(scope: Scope) -> dict[ast.AST, str]:
    """Each such statement of the function `scope`, with the name of its list.

    Up to that statement, the list is only built, measured and indexed, and each item is the
    result of a call or an operator.
    """
    if not isinstance(scope, ast.FunctionDef):
        return {}
    nodes = list(iterate_scope_nodes(scope))
    updates = {node: name for node in nodes if (name := _get_updated_name(node))}
    if not updates:
        return {}
    parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
    parameters = {node.arg for node in ast.walk(scope.args) if isinstance(node, ast.arg)}
    excluded = parameters | find_captured_names(scope)
    item_updates = {}
    for update, name in updates.items():
        loops = (a for a in _list_ancestors(update, parents) if isinstance(a, ast.For | ast.While))
        last_line = max(getattr(node, "end_lineno", 0) for node in (update, *loops))
        uses = [n for n in nodes if _get_variable_name(n) == name and _get_line(n) <= last_line]
        is_bound = any(isinstance(getattr(use, "ctx", None), ast.Store) for use in uses)
        if is_bound and name not in excluded and all(_is_private_use(u, parents) for u in uses):
            item_updates[update] = name
    return item_updates


def _get_updated_name(node: ast.AST) -> str | None:
    match node:
        case ast.AugAssign(ast.Subscript(ast.Name(name))):
            return name
    return None


def _get_variable_name(node: ast.AST) -> str | None:
    """The variable that `node` reads or binds."""
    if isinstance(node, ast.alias):
        return node.asname or node.name
    return getattr(node, "id", None) or getattr(node, "name", None) or getattr(node, "rest", None)


def _get_line(node: ast.AST) -> int:
    return getattr(node, "lineno", 0)


def _list_ancestors(node: ast.AST, parents: dict[ast.AST, ast.AST]) -> list[ast.AST]:
    ancestors = []
    while node in parents:
        ancestors.append(node := parents[node])
    return ancestors


def _is_private_use(name: ast.AST, parents: dict[ast.AST, ast.AST]) -> bool:
    match _list_ancestors(name, parents):
        case [ast.Assign([target], ast.List(items)), *_] if target is name:
            return all(isinstance(item, _COMPUTED) for item in items)
        case [ast.Assign([target], ast.ListComp(item)), *_] if target is name:
            return isinstance(item, _COMPUTED)
        case [ast.Call(ast.Name("len")), *_]:
            return True
        case [ast.Attribute(_, "append"), ast.Call(_, [item], []), ast.Expr(), *_]:
            return isinstance(item, _COMPUTED)
        case [ast.Subscript(value, index) as item, parent, *outer] if value is name:
            if isinstance(index, ast.Slice):
                return False
            if isinstance(parent, ast.Assign):
                return parent.targets == [item] and isinstance(parent.value, _COMPUTED)
            # The header of a loop or a `with` keeps its values while the body runs.
            statement = next(node for node in (parent, *outer) if isinstance(node, ast.stmt))
            is_simple = isinstance(statement, ast.Assign | ast.AugAssign | ast.Expr | ast.If)
            return is_simple and isinstance(parent, _OPERATIONS)
    return False
