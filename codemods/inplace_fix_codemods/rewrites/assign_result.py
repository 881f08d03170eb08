"""`f(a, out=x)` to an assignment of `f(a)`.

`x[i] = f(a)` and `x.copy_(f(a))` preserve the cast and every alias, so they are safe wherever
`out=` did not resize. `x = f(a)` is safe if no other alias observes the write.
"""

import ast
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

lazy import libcst as cst

from inplace_fix_analysis.ast_utils import get_called_name, is_side_effect_free
from inplace_fix_analysis.rules import Rule
from inplace_fix_analysis.write_facts import WriteKind
from inplace_fix_codemods.edits import Candidate, Edit, merge_candidates
from inplace_fix_codemods.registry import RewriteSpec, register_rewrite
lazy from inplace_fix_codemods.cst_edits import (
    build_assignment,
    build_cast,
    build_method_call,
    remove_keyword_arguments,
    transform_node,
)
lazy from inplace_fix_codemods.node_context import WriteContext, find_keyword_argument
lazy from inplace_fix_codemods.request import FixRequest

SPEC = RewriteSpec("assign-result", "`op(a, out=x)` becomes `x = op(a)`")
_REDUCTIONS = frozenset({"sum", "nansum", "prod", "cumsum", "cumprod", "mean", "nanmean"})
# Every other op computes its result without regard to `out`, and then casts it.
COMPUTED_IN_OUT_DTYPE = _REDUCTIONS | (
    {"std", "var", "logsumexp"}
    | {"norm", "vector_norm", "matrix_norm", "normal", "bernoulli", "rand", "randn", "randint"}
    | {"arange", "range", "linspace", "logspace", "full"}
)


@register_rewrite(SPEC, priority=130, per_write=True)
def propose_assignment(request: FixRequest) -> Iterator[Candidate]:
    write = request.write
    if isinstance(_find_destination(write), ast.Name) and write.is_expression_statement:
        needs_cast = write.needs_cast and not _takes_dtype_from_out(write, _REDUCTIONS)
        transform = partial(_assign_result, needs_cast=needs_cast)
        edits = _transform_write(write, write.statement, transform)
        changes = write.cast_blocker or _find_precision_change(write)
        yield Candidate("assign the result instead of passing out=", edits, changes)


@register_rewrite(SPEC, priority=200, rules=[Rule.OUT_WITH_GRAD])
def propose_copy(request: FixRequest) -> Iterator[Candidate]:
    """The result is still written in place, but by an operation that autograd supports."""
    edit_groups = [_create_copy_edits(write) for write in request.writes]
    if edit_groups and all(edit_groups):
        description = "compute the result, then copy it in"
        pairs = zip(edit_groups, map(_find_copy_change, request.writes), strict=True)
        yield merge_candidates([Candidate(description, *pair) for pair in pairs])


def _find_copy_change(write: WriteContext) -> str | None:
    if write.facts.may_resize and not write.facts.is_view:
        return "`out=` may resize its tensor to the shape of the result, and a copy does not"
    return _find_precision_change(write)


def _find_precision_change(write: WriteContext) -> str | None:
    if isinstance(write.node, ast.Call) and get_called_name(write.node) == "normal":
        return "`normal` fills `out` with noise before it reads its arguments"
    may_have_dtype = any(keyword.arg is None for keyword in getattr(write.node, "keywords", ()))
    operations = COMPUTED_IN_OUT_DTYPE if may_have_dtype else COMPUTED_IN_OUT_DTYPE - _REDUCTIONS
    if _takes_dtype_from_out(write, operations):
        return "the result is computed in the dtype of the input, not in that of `out`"
    return None


def _takes_dtype_from_out(write: WriteContext, operations: frozenset[str]) -> bool:
    call = write.node
    if not isinstance(call, ast.Call) or find_keyword_argument(call, "dtype"):
        return False
    return write.needs_cast and get_called_name(call) in operations


def _transform_write(
    write: WriteContext, node: ast.expr | ast.stmt, transform: Callable[[Any], cst.CSTNode]
) -> tuple[Edit, ...]:
    """A reduction first gets `dtype=`, which has the effect that `out=` had."""
    owner = _find_destination(write)
    if owner is None or not _takes_dtype_from_out(write, _REDUCTIONS):
        return transform_node(write.source, node, transform)
    match owner:
        case ast.Call(ast.Attribute(base, "narrow" | "select")) | ast.Subscript(base):
            owner = base if write.facts.is_view else owner
    template = cst.parse_expression(f"f(dtype={ast.unparse(ast.Attribute(owner, 'dtype'))})")

    def add_dtype(original: cst.CSTNode) -> cst.CSTNode:
        if isinstance(original, cst.Expr):
            return original.with_changes(value=add_dtype(original.value))
        *others, last = cst.ensure_type(original, cst.Call).args
        return original.with_changes(
            args=[*others, *cst.ensure_type(template, cst.Call).args, last]
        )

    return transform_node(write.source, node, lambda original: transform(add_dtype(original)))


def _create_copy_edits(write: WriteContext) -> tuple[Edit, ...]:
    destination, facts, node = _find_destination(write), write.facts, write.node
    if (
        destination is None
        or not _is_side_effect_free(destination)
        or not isinstance(node, ast.Call)
        or 0 in (facts.sizes or ())
        or facts.is_autocast  # without `out=`, the call may run in another precision
    ):
        return ()
    if isinstance(destination, ast.Subscript) and facts.is_view and write.is_expression_statement:
        return _transform_write(write, write.statement, _assign_result)
    if not facts.is_graphless_view or facts.is_view:
        return _transform_write(write, node, _copy_result)
    # Once its base has a graph, PyTorch takes such a view for a leaf. A view of it is not one.
    if not write.is_expression_statement:
        return ()
    return _transform_write(write, write.statement, _assign_through_view)


def _find_destination(write: WriteContext) -> ast.expr | None:
    if write.facts.kind is not WriteKind.OUT or not isinstance(write.node, ast.Call):
        return None
    return find_keyword_argument(write.node, "out")


def _is_side_effect_free(destination: ast.expr) -> bool:
    """Whether `destination` may be evaluated before the other arguments instead of after them."""
    match destination:
        case ast.Call(ast.Attribute(base, "narrow" | "select" | "view"), arguments, []):
            return _is_side_effect_free(base) and all(map(is_side_effect_free, arguments))
    return is_side_effect_free(destination)


def _remove_out_argument(call: cst.Call) -> tuple[cst.Call, cst.BaseExpression]:
    out = next(arg for arg in call.args if arg.keyword and arg.keyword.value == "out")
    return remove_keyword_arguments(call, {"out"}), out.value


def _assign_result(statement: cst.Expr, needs_cast: bool = False) -> cst.Assign:
    call, destination = _remove_out_argument(cst.ensure_type(statement.value, cst.Call))
    return build_assignment(destination, build_cast(call, destination) if needs_cast else call)


def _assign_through_view(statement: cst.Expr) -> cst.Assign:
    call, destination = _remove_out_argument(cst.ensure_type(statement.value, cst.Call))
    template = cst.parse_expression("x[None]")  # `x[:]` makes no view
    return build_assignment(template.with_changes(value=destination), call)


def _copy_result(original: cst.Call) -> cst.Call:
    call, destination = _remove_out_argument(original)
    return build_method_call(destination, "copy_", call)
