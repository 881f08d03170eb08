"""Wrap a write to a leaf in `torch.no_grad()`.

Safe for an update after a backward and for an initialization. In a forward pass the intent is
ambiguous (project the parameter, or clamp its value), and the two have different gradients. Never
safe where the written value would lose its gradient. An operand that runs other code is computed
before the block.
"""

import ast
from collections.abc import Collection, Iterator

from inplace_fix_analysis.ast_utils import get_called_name, is_side_effect_free
from inplace_fix_analysis.rules import Rule
from inplace_fix_codemods.edits import Candidate, Edit
from inplace_fix_codemods.registry import RewriteSpec, register_rewrite
lazy from inplace_fix_analysis import ops
lazy from inplace_fix_codemods.cst_edits import replace_expression
lazy from inplace_fix_codemods.line_edits import insert_before, wrap_in_block
lazy from inplace_fix_codemods.node_context import NodeLocation
lazy from inplace_fix_codemods.request import FixRequest

SPEC = RewriteSpec("no-grad-update", "a hand-written update of a leaf goes under `torch.no_grad()`")
_PROJECTS_PARAMETER = "the parameter itself changes, and the gradient ignores the operation"
_MAX_QUOTED_LENGTH = 40
# Iteration may resume a generator, so no builtin or syntax that iterates is plain.
_PLAIN_BUILTINS = frozenset({"abs", "bool", "float", "int", "len", "pow", "round", "slice"})
_INDIRECT_SYNTAX = (
    ast.comprehension,
    ast.Starred,
    ast.NamedExpr,
    ast.Await,
    ast.Yield,
    ast.YieldFrom,
)


@register_rewrite(SPEC, priority=210, rules=[Rule.WRITE_TO_LEAF])
def propose_no_grad_block(request: FixRequest) -> Iterator[Candidate]:
    """An update of the leaf, or a write that gives no other tensor a gradient."""
    if not any(write.facts.loses_gradient for write in request.writes):
        is_update = all(write.facts.updates_leaf for write in request.writes)
        yield from _wrap_leaf_write(request, None if is_update else _PROJECTS_PARAMETER)


@register_rewrite(SPEC, priority=700, rules=[Rule.WRITE_TO_LEAF])
def propose_no_grad_block_without_gradient(request: FixRequest) -> Iterator[Candidate]:
    """After the copies, which keep the gradient of the written value."""
    for write in request.writes[:1]:
        if write.facts.loses_gradient:
            value = getattr(write.statement, "value", None)
            code = "" if isinstance(write.statement, ast.Expr) or not value else ast.unparse(value)
            name = f"`{code}`" if 0 < len(code) < _MAX_QUOTED_LENGTH else "the written value"
            changes = f"no gradient flows into {name}, so what computes it is not trained by it"
            yield from _wrap_leaf_write(request, changes)


def _wrap_leaf_write(request: FixRequest, changes: str | None) -> Iterator[Candidate]:
    location = request.location
    if not (location and request.writes):
        return
    # A safe block must not include an adjacent write that is not an update.
    others = (facts for facts in request.all_writes.values() if not facts.updates_leaf)
    excluded = {f.statement.line for f in others if f.statement.path == location.span.path}
    lines = set(request.finding_lines) - (set() if changes else excluded)
    if edits := disable_grad_mode(request, location, lines):
        yield Candidate("update the leaf with gradient recording off", edits, changes)


def disable_grad_mode(
    request: FixRequest, location: NodeLocation, lines: Collection[int]
) -> tuple[Edit, ...]:
    """Wrap the write at `location` in one block with the adjacent writes that start at `lines`."""
    # A property or an operator that runs a function of the project does not show in the syntax.
    calling_lines = {f.statement.line for f in request.all_writes.values() if f.runs_functions}

    def is_plain(statement: ast.stmt) -> bool:
        return not (statement.lineno in calling_lines or _may_need_grad_mode(location, statement))

    def is_included(statement: ast.stmt) -> bool:
        return statement.lineno in lines and _is_write_only(statement) and is_plain(statement)

    block, torch = location.block, location.resolve_torch()
    if not (torch and _is_write_only(location.statement)):
        return ()
    start = block.index(location.statement)
    end = start + 1
    hoisting: tuple[Edit, ...] = ()
    if is_plain(location.statement):
        while start and is_included(block[start - 1]):
            start -= 1
        while end < len(block) and is_included(block[end]):
            end += 1
    elif not (hoisting := _hoist_operand(location)):
        return ()
    edits = wrap_in_block(location.source, block[start:end], f"with {torch.name}.no_grad():")
    return (*hoisting, *edits, *torch.edits) if edits else ()


def _may_need_grad_mode(location: NodeLocation, code: ast.AST) -> bool:
    """Whether `code` may do more than compute a value, such as differentiate or keep a graph."""
    return any(
        isinstance(node, _INDIRECT_SYNTAX)
        or (isinstance(node, ast.Call) and not _is_plain_call(location, node))
        for node in ast.walk(code)
    )


def _is_plain_call(location: NodeLocation, call: ast.Call) -> bool:
    """Whether `call` is of a tensor method, a builtin or a function of a numeric library."""
    name, (root, *path) = get_called_name(call), ast.unparse(call.func).split(".")
    if name == "grad":  # it can differentiate a graph that already exists
        operands = (node for argument in call.args for node in ast.walk(argument))
        return not any(isinstance(n, ast.Call | ast.BinOp | ast.UnaryOp) for n in operands)
    if "backward" in name or "grad" in name or "autograd" in path:
        return False
    bindings = location.project.get_module(location.span.path).bindings.get(root, ())
    if bindings and all(_imports_numeric_library(statement) for statement, _ in bindings):
        return all(map(str.isidentifier, path))
    if not path:
        is_extremum = name in ("min", "max") and len(call.args) > 1
        return not bindings and (is_extremum or name in _PLAIN_BUILTINS)
    return [root, *path] != ["self", name] and ops.find_op(f"torch.Tensor.{name}") is not None


def _imports_numeric_library(statement: ast.stmt) -> bool:
    match statement:
        case ast.Import([ast.alias(name), *_]) | ast.ImportFrom(str(name)):
            return name.partition(".")[0] in ("torch", "math", "numpy", "random")
    return False


def _hoist_operand(location: NodeLocation) -> tuple[Edit, ...]:
    """Compute the written value before the block, if nothing else in the write has an effect."""
    match statement := location.statement:
        case ast.AugAssign(target, value=value) | ast.Assign([target], value):
            others = [target]
        case ast.Expr(ast.Call(function, [value, *others], keywords)):
            others = [function, *others, *(keyword.value for keyword in keywords)]
        case _:
            return ()
    is_one_line = value.lineno == value.end_lineno
    if not (is_one_line and all(map(is_side_effect_free, others))):
        return ()
    if isinstance(value, ast.Starred | ast.NamedExpr):
        return ()
    name = location.find_unused_name("update", "new_value")
    assignment = insert_before(location.source, statement, f"{name} = {location.get_text(value)}")
    return assignment, *replace_expression(location.source, value, name)


def _is_write_only(statement: ast.stmt) -> bool:
    """Any other value that `statement` computed would lose its graph under `no_grad`."""
    if isinstance(statement, ast.Assign):
        return all(isinstance(target, ast.Subscript) for target in statement.targets)
    return isinstance(statement, ast.AugAssign | ast.Expr)
