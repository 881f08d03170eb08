"""Syntax tree queries that the interpreter and the codemods share."""

import ast
import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise

from inplace_fix_analysis.source import Span, get_first_line

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef
RESHAPING_METHODS = frozenset(
    {"squeeze_", "unsqueeze_", "t_", "transpose_", "resize_", "resize_as_", "set_"}
    | {"swapaxes_", "swapdims_", "as_strided_"}
)
# Library functions that call their argument, and keep or discard its error.
ERROR_HANDLER_NAME = re.compile(r"(?i)raises|retry|suppress|catch|^submit$|_async$|run_in_executor")
DICT_MUTATORS = frozenset({"update", "setdefault", "pop", "clear", "__setitem__", "move_to_end"})
BLOCK_FIELDS = ("body", "orelse", "finalbody", "handlers", "cases")
_METADATA_ATTRIBUTES = frozenset({"shape", "dtype", "device", "ndim", "grad"})


def is_in_place_name(name: str) -> bool:
    return name.endswith("_") and not name.endswith("__")


def get_called_name(call: ast.Call) -> str:
    return get_last_name(call.func)


def get_last_name(node: ast.expr) -> str:
    """The `b` of `b` or `a.b`; "" for any other expression."""
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def get_base_names(node: ast.ClassDef) -> list[str]:
    return [get_last_name(base) for base in node.bases]


def iterate_blocks(statement: ast.AST) -> Iterator[list[ast.stmt]]:
    """The blocks directly inside a compound statement."""
    for field in ("body", "orelse", "finalbody"):
        if block := getattr(statement, field, None):
            yield block
    for clause in getattr(statement, "handlers", None) or getattr(statement, "cases", ()):
        yield clause.body


def get_chain_root(node: ast.expr) -> ast.expr | None:
    """The `x` of `x.mul_(a).add_(b)`: the tensor that in-place methods write and return."""
    root = node
    while (
        isinstance(root, ast.Call)
        and isinstance(root.func, ast.Attribute)
        and is_in_place_name(root.func.attr)
    ):
        root = root.func.value
    return None if root is node else root


def is_side_effect_free(node: ast.AST) -> bool:
    """Whether evaluating `node` has no side effect."""
    effects = (ast.NamedExpr, ast.Await, ast.Yield, ast.YieldFrom)
    return not any(
        isinstance(part, effects)
        or (isinstance(part, ast.Call) and get_called_name(part) not in ("len", "size", "dim"))
        for part in ast.walk(node)
    )


def may_change_shape(write: ast.AST) -> bool:
    """Whether `write` is a reshaping method, or has an `out=`, which resizes its target."""
    if not isinstance(write, ast.Call):
        return False
    return get_called_name(write) in RESHAPING_METHODS or any(
        k.arg == "out" for k in write.keywords
    )


def is_metadata_access(node: ast.AST) -> bool:
    """`x.shape`, `x.size(0)` or `x is None`, which a write to the values does not change."""
    if type(node) is ast.Attribute:  # most calls end here, before the slower patterns
        return node.attr in _METADATA_ATTRIBUTES and type(node.value) is ast.Name
    if type(node) is ast.Call and get_last_name(node.func) not in ("size", "dim", "numel"):
        return False
    match node:
        case ast.Compare(ast.Name(), [ast.Is() | ast.IsNot()], [ast.Constant()]):
            return True
        case ast.Call(ast.Attribute(ast.Name()), arguments, []):
            return all(isinstance(item, ast.Constant | ast.UnaryOp) for item in arguments)
    return False


def find_differentiated_name(call: ast.Call) -> ast.Name | None:
    """The `x` of `grad(y, x)`, whose elements that call does not read."""
    name = call.args[1] if len(call.args) > 1 and get_called_name(call) == "grad" else None
    return name if isinstance(name, ast.Name) else None


def iterate_local_nodes(function: ast.AST) -> Iterator[ast.AST]:
    """The nodes of a function, without those of the functions and classes inside it."""
    pending = list(ast.iter_child_nodes(function))
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, FunctionNode | ast.Lambda | ast.ClassDef):
            pending += ast.iter_child_nodes(node)


def walk_header(statement: ast.stmt) -> Iterator[ast.AST]:
    """The nodes of a statement, without those of its blocks."""
    yield statement
    for name, value in ast.iter_fields(statement):
        for child in value if isinstance(value, list) else [value]:
            if name not in BLOCK_FIELDS and isinstance(child, ast.AST):
                yield from ast.walk(child)


def find_last_return(block: list[ast.stmt]) -> ast.Return | None:
    for statement in reversed(block):
        if isinstance(statement, ast.Return):
            return statement
        if not isinstance(statement, FunctionNode | ast.ClassDef):
            inner = filter(None, map(find_last_return, iterate_blocks(statement)))
            if latest := max(inner, key=lambda node: node.lineno, default=None):
                return latest
    return None


def find_enclosing_statements(tree: ast.Module, span: Span) -> list[tuple[list[ast.stmt], int]]:
    """The statements around a span, outermost first, each as its block and its index there."""
    matches = []
    candidates = [tree.body]
    while candidates:
        block = candidates.pop()
        start = bisect_left(block, span.line, key=lambda statement: statement.end_lineno or 0)
        for index in range(start, len(block)):  # several can share a line
            statement = block[index]
            first = get_first_line(statement)
            if first > span.line:
                break
            if Span.from_node(span.path, statement).contains(span) or span.line < statement.lineno:
                matches.append((block, index))
                candidates = list(iterate_blocks(statement))
                break
    return matches


def reads_overlapping_view(statement: ast.stmt | None) -> bool:
    """`x[i] = x[i].t()`, `x += x.T` or `x[1:] = x[:-1]`: overlaps that PyTorch detects."""
    if isinstance(statement, ast.Assign):
        target = statement.targets[0]
    elif isinstance(statement, ast.AugAssign):
        target = statement.target
    else:
        return False
    source = statement.value
    match source, target:
        case (
            ast.Subscript(value=read, slice=ast.Slice(lower=None, upper=ast.UnaryOp(), step=None)),
            ast.Subscript(
                value=written, slice=ast.Slice(lower=ast.Constant(), upper=None, step=None)
            ),
        ) | (
            ast.Subscript(value=read, slice=ast.Slice(lower=ast.Constant(), upper=None, step=None)),
            ast.Subscript(
                value=written, slice=ast.Slice(lower=None, upper=ast.UnaryOp(), step=None)
            ),
        ):
            return ast.unparse(read) == ast.unparse(written)
    head = source.func if isinstance(source, ast.Call) else source
    if not isinstance(head, ast.Attribute) or head.attr not in (
        "T",
        "mT",
        "t",
        "transpose",
        "permute",
    ):
        return False
    whole = not isinstance(target, ast.Subscript) or not isinstance(target.slice, ast.Tuple)
    return whole and ast.unparse(head.value) == ast.unparse(target)


def discards_torch_errors(statement: ast.AST) -> bool:
    """Whether execution may continue after a `RuntimeError` in the body of `statement`."""
    if isinstance(statement, ast.With):
        calls = (item.context_expr for item in statement.items)
        names = (get_called_name(call).lower() for call in calls if isinstance(call, ast.Call))
        return any("suppress" in name or "raises" in name for name in names)
    final_nodes = (node for s in getattr(statement, "finalbody", ()) for node in ast.walk(s))
    return any(
        isinstance(node, ast.Return | ast.Break | ast.Continue) for node in final_nodes
    ) or any(
        _may_catch_runtime_error(handler.type) and not isinstance(handler.body[-1], ast.Raise)
        for handler in getattr(statement, "handlers", ())
    )


def swallows_torch_errors(statement: ast.AST) -> bool:
    """As `discards_torch_errors`, but no handler raises for some errors, such as all but OOM."""
    nodes = (node for handler in getattr(statement, "handlers", ()) for node in ast.walk(handler))
    return discards_torch_errors(statement) and not any(isinstance(n, ast.Raise) for n in nodes)


def expects_inplace_error(statement: ast.AST) -> bool:
    """Whether `statement` provokes the error on purpose, as a test or a feature check does."""
    if not discards_torch_errors(statement):
        return False
    parts = (
        statement.items if isinstance(statement, ast.With) else getattr(statement, "handlers", ())
    )
    pattern = r"(?i)in-?place(?!.fix)|raises\w*\((RuntimeError|Exception)"
    return re.search(pattern, "\n".join(map(ast.unparse, parts))) is not None


def find_guarding_statements(tree: ast.Module, span: Span) -> list[ast.stmt]:
    """The statements of the function at `span` that have it in their body, such as a `try`."""
    guards: list[ast.stmt] = []
    for (block, index), (inner_block, _) in pairwise(find_enclosing_statements(tree, span)):
        if isinstance(block[index], FunctionNode):
            guards.clear()
        elif inner_block is getattr(block[index], "body", None):
            guards.append(block[index])
    return guards


def _may_catch_runtime_error(exception_type: ast.expr | None) -> bool:
    if isinstance(exception_type, ast.Tuple):
        return any(map(_may_catch_runtime_error, exception_type.elts))
    name = get_last_name(exception_type) if exception_type else ""
    return name == "RuntimeError" or not re.search("Error$|Interrupt$|Exit$|^Stop", name)


def is_changed_as_dict(statement: ast.stmt | None, node: ast.AST) -> bool:
    """Whether `statement` changes the dict that `node` evaluates to, or a dict nested in it."""
    changed = (
        part.value
        for part in (walk_header(statement) if statement else ())
        if (isinstance(part, ast.Attribute) and part.attr in DICT_MUTATORS)
        or (isinstance(part, ast.Subscript) and not isinstance(part.ctx, ast.Load))
    )
    is_aliased = isinstance(statement, ast.Assign) and statement.value is node
    return is_aliased or any(node in ast.walk(target) for target in changed)
