"""Facts about Python scopes that follow from syntax alone."""

import ast
from collections.abc import Iterator
from functools import lru_cache
from weakref import WeakKeyDictionary

from inplace_fix_analysis.ast_utils import FunctionNode, get_called_name, walk_header

type Scope = ast.Module | FunctionNode | ast.Lambda

_NESTED_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_READS_LOCALS = frozenset({"locals", "eval", "exec", "breakpoint"})
_READS_FRAMES = frozenset({"_getframe", "currentframe", "f_locals", "f_globals", "get_objects"})
# These exhaust an iterable argument before they return.
_EAGER_CONSUMERS = frozenset(
    {"tuple", "list", "dict", "set", "sum", "min", "max", "any", "all", "sorted", "join", "extend"}
)
_LAZY_WRAPPERS = frozenset({"zip", "enumerate", "reversed", "map", "tqdm"})
_captured_names: WeakKeyDictionary[ast.AST, frozenset[str]] = WeakKeyDictionary()


def find_captured_names(scope: Scope) -> frozenset[str]:
    """The variables of `scope` that other code can read at a time that its own flow does not show.

    That is by a closure, `global` or `nonlocal`, reflection, or the resumption of a generator.
    """
    names = _captured_names.get(scope)
    if names is None:
        names = _captured_names[scope] = frozenset(_iterate_captured_names(scope))
    return names


def _iterate_captured_names(scope: Scope) -> Iterator[str]:
    nodes = list(iterate_scope_nodes(scope))
    is_exposed = isinstance(scope, ast.AsyncFunctionDef) or any(map(_exposes_variables, nodes))
    if isinstance(scope, ast.Module):
        is_exposed = is_exposed or any(map(_exposes_globals, ast.walk(scope)))
    if is_exposed:
        yield from find_bound_names(scope)
    lazy_generators = {node for node in nodes if isinstance(node, ast.GeneratorExp)}
    for node in nodes:
        if isinstance(node, (ast.Global, ast.Nonlocal)):
            yield from node.names
        elif isinstance(node, _NESTED_SCOPES):
            yield from _iterate_free_names(node)
        elif lazy_generators and not isinstance(node, ast.For):
            lazy_generators.difference_update(iterate_consumed_children(node))
    for deferred in (*lazy_generators, *filter(None, map(_get_deferred_expression, nodes))):
        yield from (node.id for node in ast.walk(deferred) if isinstance(node, ast.Name))


def _get_deferred_expression(node: ast.AST) -> ast.AST | None:
    """Python evaluates annotations, type parameters and type aliases when they are accessed."""
    if isinstance(node, (ast.TypeAlias, ast.type_param)):
        return node
    return node.annotation if isinstance(node, ast.arg) else getattr(node, "returns", None)


def _exposes_variables(node: ast.AST) -> bool:
    match node:
        case ast.Yield() | ast.YieldFrom() | ast.Call(ast.Name("vars"), []):
            return True
        case ast.Name(name):
            return name in _READS_LOCALS or name in _READS_FRAMES
    return isinstance(node, ast.Attribute) and node.attr in _READS_FRAMES


def _exposes_globals(node: ast.AST) -> bool:
    match node:
        case ast.Name("globals" | "eval" | "exec") | ast.Attribute(ast.Name("sys"), "modules"):
            return True
        case ast.alias("__main__") | ast.ImportFrom("__main__"):
            return True
    return isinstance(node, ast.Attribute) and node.attr in (*_READS_FRAMES, "__globals__")


def _iterate_free_names(scope: FunctionNode | ast.Lambda | ast.ClassDef) -> Iterator[str]:
    # A class body can read an outer variable before it binds the same name.
    bound = set() if isinstance(scope, ast.ClassDef) else find_bound_names(scope)
    for node in iterate_scope_nodes(scope):
        if isinstance(node, ast.Name) and node.id not in bound:
            yield node.id
        elif isinstance(node, (ast.Global, ast.Nonlocal)):
            yield from node.names
        elif isinstance(node, _NESTED_SCOPES):
            yield from (name for name in _iterate_free_names(node) if name not in bound)


def find_bound_names(scope: Scope) -> set[str]:
    """The parameters of `scope`, and the names that it assigns outside comprehensions."""
    nodes = list(iterate_scope_nodes(scope))
    inner = {n for c in nodes if isinstance(c, ast.comprehension) for n in ast.walk(c.target)}
    names = {
        node.id
        for node in nodes
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node not in inner
    }
    names.update(node.name for node in nodes if isinstance(node, ast.MatchAs) and node.name)
    parameters = () if isinstance(scope, ast.Module) else ast.iter_child_nodes(scope.args)
    return names | {node.arg for node in parameters if isinstance(node, ast.arg)}


def iterate_scope_nodes(scope: Scope | ast.ClassDef) -> Iterator[ast.AST]:
    """The nodes that run in `scope`: of a nested definition, all but its body."""
    pending: list[ast.AST] = [*scope.body] if isinstance(scope.body, list) else [scope.body]
    while pending:
        node = pending.pop()
        yield node
        if type(node) is ast.Name or type(node) is ast.Constant:  # half of all nodes
            continue
        for field in node._fields:
            if field == "ctx" or (field == "body" and isinstance(node, _NESTED_SCOPES)):
                continue
            child = getattr(node, field, None)
            if type(child) is list:
                pending += [item for item in child if isinstance(item, ast.AST)]
            elif isinstance(child, ast.AST):
                pending.append(child)


def iterate_consumed_children(node: ast.AST) -> Iterator[ast.expr]:
    """The iterables that `node` iterates or unpacks, and to which it keeps no reference."""
    match node:
        case ast.For(iter=child) | ast.comprehension(iter=child) | ast.Starred(child):
            pending = [child]
        case ast.Assign([ast.Tuple() | ast.List()], child):
            pending = [child]
        case ast.Call(args=[child, *_]) if get_called_name(node) in _EAGER_CONSUMERS:
            pending = [child]
        case _:
            return
    while pending:
        child = pending.pop()
        yield child
        if isinstance(child, ast.Call) and get_called_name(child) in _LAZY_WRAPPERS:
            pending += child.args


@lru_cache(maxsize=256)
def find_consumed_nodes(statement: ast.stmt) -> frozenset[ast.expr]:
    """The expressions that `statement` iterates or unpacks, without keeping a reference."""
    parents = walk_header(statement)
    return frozenset(child for parent in parents for child in iterate_consumed_children(parent))


@lru_cache(maxsize=256)
def find_used_names(scope: Scope) -> frozenset[str]:
    return frozenset(node.id for node in ast.walk(scope) if isinstance(node, ast.Name))


@lru_cache(maxsize=256)
def find_positional_arguments(statement: ast.stmt) -> frozenset[ast.expr]:
    calls = (node for node in walk_header(statement) if isinstance(node, ast.Call))
    return frozenset(argument for call in calls for argument in call.args)
