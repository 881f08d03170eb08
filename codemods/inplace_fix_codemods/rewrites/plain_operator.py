"""`x += y` to `x = x + y`.

Safe if `x` is a tensor that can be evaluated twice. The out-of-place form may promote, so it is
cast back where the operands' dtypes can differ.
"""

import ast
from collections.abc import Iterator
from functools import partial

lazy import libcst as cst

from inplace_fix_analysis.ast_utils import is_side_effect_free
from inplace_fix_analysis.project.local_lists import find_item_updates
from inplace_fix_analysis.write_facts import WriteKind
from inplace_fix_codemods.edits import Candidate
from inplace_fix_codemods.registry import RemainingWrites, RewriteSpec, register_rewrite
lazy from inplace_fix_codemods.cst_edits import add_parentheses, build_cast, transform_node
lazy from inplace_fix_codemods.request import FixRequest

SPEC = RewriteSpec("plain-operator", "`x += y` becomes `x = x + y`", RemainingWrites.UNEDITED)
_OPERATORS_BY_PRECEDENCE = (
    (ast.BitOr,),
    (ast.BitXor,),
    (ast.BitAnd,),
    (ast.LShift, ast.RShift),
    (ast.Add, ast.Sub),
    (ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.MatMult),
    (ast.Pow,),
)
_LOW_PRECEDENCE_NODES = (
    ast.BoolOp | ast.Compare | ast.IfExp | ast.Lambda | ast.Tuple | ast.NamedExpr | ast.Yield
)


@register_rewrite(SPEC, priority=110, per_write=True)
def propose_binary_operator(request: FixRequest) -> Iterator[Candidate]:
    write = request.write
    node, facts = write.node, write.facts
    if facts.kind is not WriteKind.OPERATOR or not isinstance(node, ast.AugAssign):
        return
    if not is_side_effect_free(node.target) or getattr(node.target, "attr", "") in ("data", "grad"):
        return
    if facts.is_array or (write.needs_cast and facts.may_be_number):
        return
    if facts.is_recomputed and not isinstance(node.target, ast.Name):
        return  # the checkpoint would read the new item or attribute
    transform = partial(_expand_assignment, _needs_parentheses(node), write.needs_cast)
    edits = transform_node(write.source, node, transform, [node.target, node.value])
    is_list_item = write.function and node in find_item_updates(write.function)
    is_local = is_list_item or isinstance(node.target, ast.Name)
    changes = None if is_local else "its target is not a local variable"
    description = "make a new tensor instead of writing to this one"
    yield Candidate(description, edits, changes or write.cast_blocker)


def _get_precedence(operator: ast.operator) -> int:
    levels = enumerate(_OPERATORS_BY_PRECEDENCE)
    return next(level for level, operators in levels if isinstance(operator, operators))


def _needs_parentheses(node: ast.AugAssign) -> bool:
    """Also at equal precedence: `x + a + b` rounds differently from `x + (a + b)`."""
    value = node.value
    if isinstance(value, ast.BinOp):
        return _get_precedence(value.op) <= _get_precedence(node.op)
    is_negation = isinstance(value, ast.UnaryOp) and isinstance(value.op, ast.Not)
    return is_negation or isinstance(value, _LOW_PRECEDENCE_NODES)


def _expand_assignment(
    needs_parentheses: bool, needs_cast: bool, node: cst.AugAssign
) -> cst.Assign:
    target, token = node.target, node.operator
    operator = getattr(cst, type(token).__name__.removesuffix("Assign"))()
    right = add_parentheses(node.value) if needs_parentheses else node.value
    operation = cst.BinaryOperation(target, operator, right)
    value = build_cast(operation, target) if needs_cast else operation
    before, after = token.whitespace_before, token.whitespace_after  # type: ignore[attr-defined]
    return cst.Assign([cst.AssignTarget(target, before, after)], value)
