"""`x.op_(y)` to `x = x.op(y)`; `zero_` and `fill_` to `zeros_like` and `full_like`.

Safe if the out-of-place variant computes the same values. It is not used where it would make a
permuted tensor contiguous, and its result is cast back where the dtype may change.
"""

import ast
from collections.abc import Iterator
from itertools import filterfalse

lazy import libcst as cst

from inplace_fix_analysis.ast_utils import get_chain_root, is_side_effect_free
from inplace_fix_analysis.write_facts import OperandKind, WriteKind
from inplace_fix_codemods.edits import Candidate, Edit, InsertionOrder, create_insertion
from inplace_fix_codemods.registry import RemainingWrites, RewriteSpec, register_rewrite
lazy from inplace_fix_analysis.ops import find_op
lazy from inplace_fix_codemods.cst_edits import build_cast, transform_node
lazy from inplace_fix_codemods.node_context import NodeLocation, WriteContext
lazy from inplace_fix_codemods.request import FixRequest

SPEC = RewriteSpec(
    "out-of-place-method", "`x.op_(y)` becomes `x = x.op(y)`", RemainingWrites.UNEDITED
)
_MATRIX_PRODUCT_SUFFIXES = ("mm_", "mv_", "addr_")
_FACTORY_BY_FILL_VALUE: dict[object, str] = {0: "zeros_like", 1: "ones_like"}


@register_rewrite(SPEC, priority=120, per_write=True)
def propose_out_of_place_call(request: FixRequest) -> Iterator[Candidate]:
    write = request.write
    call, facts = write.node, write.facts
    if facts.kind is not WriteKind.METHOD or not isinstance(call, ast.Call):
        return
    if not isinstance(call.func, ast.Attribute) or call.func.attr != facts.operation:
        return
    assignment, receiver = create_result_assignment(write), call.func.value
    edits = _call_variant(write, call, receiver) or _call_factory(write, call, receiver)
    if assignment is not None and edits:
        description = f"use the out-of-place form of {facts.operation}"
        yield Candidate(description, assignment + edits, write.cast_blocker)


def create_result_assignment(location: NodeLocation) -> tuple[Edit, ...] | None:
    """The `x = ` that a bare `x.op_()` statement needs once its call returns a new tensor.

    Empty if the result is used already, and None if `x` cannot be assigned.
    """
    statement = location.statement
    if not isinstance(statement, ast.Expr) or not _is_in_chain(location.node, statement.value):
        return ()
    root = get_chain_root(statement.value)
    if not isinstance(root, ast.Name) or not location.is_local(root.id):
        return None
    (offset, _), text = location.get_range(statement), f"{location.get_text(root)} = "
    return (create_insertion(location.span.path, offset, text, InsertionOrder.ASSIGNMENT_TARGET),)


def _is_in_chain(node: ast.AST, chain: ast.expr) -> bool:
    """Whether `chain` is `node` followed only by calls of in-place methods."""
    while chain is not node:
        match chain:
            case ast.Call(ast.Attribute(receiver, name)) if name.endswith("_"):
                chain = receiver
            case _:
                return False
    return True


def _call_variant(write: WriteContext, call: ast.Call, receiver: ast.expr) -> tuple[Edit, ...]:
    facts, name = write.facts, write.facts.operation
    op = find_op(f"torch.Tensor.{name}") or find_op(f"torch.nn.functional.{name}")
    variant = op.out_of_place if op else None
    if variant is None or not (facts.is_unpermuted or variant.keeps_strides):
        return ()
    variant_name, target_code = variant.name.rpartition(".")[2], None
    if write.may_change_dtype and name.endswith(_MATRIX_PRODUCT_SUFFIXES):
        return ()  # autocast lowers it, and a cast would restore the dtype but not the precision
    if write.needs_cast:
        target = call.args[0] if facts.is_function and call.args else get_chain_root(call)
        if target is None or not is_side_effect_free(target) or "\n" in write.get_text(target):
            return ()
        target_code = write.get_text(target)

    def rename_method(node: cst.Call) -> cst.Call:
        node = node.with_changes(func=node.func.with_changes(attr=cst.Name(variant_name)))
        return build_cast(node, cst.parse_expression(target_code)) if target_code else node

    arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
    preserved = [receiver, *filterfalse(is_side_effect_free, arguments)]
    return transform_node(write.source, call, rename_method, preserved)


def _call_factory(write: WriteContext, call: ast.Call, receiver: ast.expr) -> tuple[Edit, ...]:
    facts, torch = write.facts, write.resolve_torch()
    if facts.operation not in ("zero_", "fill_") or facts.is_function or not torch:
        return ()
    is_number = not call.keywords and (not call.args or facts.operand is OperandKind.NUMBER)
    # A filled tensor stays in the graph and propagates zeros; a new one would propagate nothing.
    if facts.has_grad_node or not is_number:
        return ()
    fill_value = getattr(call.args[0], "value", None) if call.args else 0
    factory = _FACTORY_BY_FILL_VALUE.get(fill_value, "full_like")

    def build_factory_call(node: cst.Call) -> cst.Call:
        tensor = cst.Arg(cst.ensure_type(node.func, cst.Attribute).value)
        arguments = [tensor, *node.args] if factory == "full_like" else [tensor]
        return cst.Call(cst.parse_expression(f"{torch.name}.{factory}"), arguments)

    return transform_node(write.source, call, build_factory_call, [receiver]) + torch.edits
