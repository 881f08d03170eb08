"""Consecutive `x[:, k] = x[:, k] * a` statements to one `x = x * scale`.

Safe if `x` is floating point, the statements cover each channel once, and no factor reads `x`.
Tensor factors are stacked, which preserves their gradients.
"""

import ast
from collections.abc import Iterable, Iterator
from typing import NamedTuple
lazy import struct

lazy import libcst as cst

from inplace_fix_analysis.ast_utils import is_side_effect_free
from inplace_fix_analysis.write_facts import OperandKind, Promotion, WriteKind
from inplace_fix_codemods.edits import Candidate, Edit, InsertionOrder, create_insertion
from inplace_fix_codemods.registry import RewriteSpec, register_rewrite
lazy from inplace_fix_codemods.cst_edits import build_assignment, build_cast, transform_node
lazy from inplace_fix_codemods.line_edits import get_line_range, occupies_whole_lines
lazy from inplace_fix_codemods.node_context import WriteContext
lazy from inplace_fix_codemods.request import FixRequest

SPEC = RewriteSpec(
    "channel-broadcast", "a run of `x[:, k] = x[:, k] * a` becomes one `x = x * scale`"
)


class _ChannelScaling(NamedTuple):
    statement: ast.stmt
    write: ast.expr | ast.stmt
    tensor: str
    axis: int  # negative after an ellipsis
    channel: int
    factor: ast.expr


class _ScaleExpression(NamedTuple):
    code: str
    needs_cast: bool
    imports: tuple[Edit, ...] = ()


@register_rewrite(SPEC, priority=150, per_write=True)
def propose_broadcast(request: FixRequest) -> Iterator[Candidate]:
    write, source = request.write, request.write.source
    scalings = _collect_scalings(write) if write.facts.kind is WriteKind.INDEX else []
    all_facts = [request.all_writes.get(write.get_span(scaling.write)) for scaling in scalings]
    if len(scalings) < 2 or not all(
        facts
        and facts.is_floating
        and not (facts.rewrite_blocker or facts.is_array or facts.is_expanded)
        for facts in all_facts
    ):
        return
    first, sizes = scalings[0], write.facts.sizes
    channel_count = write.facts.last_size if first.axis == -1 else None
    if sizes and -len(sizes) <= first.axis < len(sizes):
        channel_count = sizes[first.axis]
    by_channel = sorted(scalings, key=lambda scaling: scaling.channel)
    if [scaling.channel for scaling in by_channel] != list(range(channel_count or 0)):
        return
    statements = [scaling.statement for scaling in scalings]
    if not all(
        occupies_whole_lines(source, node) and node.lineno == node.end_lineno for node in statements
    ):
        return
    scale = _build_scale(write, by_channel, {facts.operand for facts in all_facts if facts})
    if scale is None:
        return
    trailing_dims = len(sizes) - 1 - first.axis if sizes and first.axis >= 0 else -first.axis - 1
    view = f".view(-1{', 1' * trailing_dims})" if trailing_dims else ""
    tensor = cst.Name(first.tensor)
    product = cst.parse_expression(f"{first.tensor} * {scale.code}{view}")
    value = build_cast(product, tensor) if scale.needs_cast else product
    edits = transform_node(source, first.statement, lambda _: build_assignment(tensor, value))
    edits += (*_remove_later_statements(write, statements), *scale.imports)
    yield Candidate("scale all channels with one broadcast", edits)


def _parse_scaling(statement: ast.stmt) -> _ChannelScaling | None:
    match statement:
        case ast.AugAssign(target=ast.Subscript() as target, op=ast.Mult(), value=factor):
            write: ast.expr | ast.stmt = statement
        case ast.Assign([ast.Subscript() as target], ast.BinOp(left, ast.Mult(), right)):
            factors = [side for side in (left, right) if ast.unparse(side) != ast.unparse(target)]
            if len(factors) != 1:
                return None
            write, factor = target, factors[0]
        case _:
            return None
    elements = target.slice.elts if isinstance(target.slice, ast.Tuple) else [target.slice]
    indices = [ast.unparse(element) for element in elements]
    axes = [axis for axis, index in enumerate(indices) if index not in (":", "...")]
    if not isinstance(target.value, ast.Name) or len(axes) != 1 or not indices[axes[0]].isdigit():
        return None
    tensor = target.value.id
    reads_tensor = any(getattr(node, "id", "") == tensor for node in ast.walk(factor))
    if reads_tensor or not is_side_effect_free(factor):
        return None
    axis = axes[0] - len(indices) if "..." in indices[: axes[0]] else axes[0]
    return _ChannelScaling(statement, write, tensor, axis, int(indices[axes[0]]), factor)


def _collect_scalings(write: WriteContext) -> list[_ChannelScaling]:
    """The consecutive statements around `write` that scale the same axis of the same tensor."""
    current = _parse_scaling(write.statement)
    if current is None:
        return []

    def take_matching(statements: Iterable[ast.stmt]) -> Iterator[_ChannelScaling]:
        for scaling in map(_parse_scaling, statements):
            if scaling is None or (scaling.tensor, scaling.axis) != (current.tensor, current.axis):
                return
            yield scaling

    index = write.block.index(write.statement)
    earlier = list(take_matching(reversed(write.block[:index])))
    return [*reversed(earlier), *take_matching(write.block[index:])]


def _build_scale(
    write: WriteContext, scalings: list[_ChannelScaling], operands: set[OperandKind]
) -> _ScaleExpression | None:
    tensor, facts, torch = scalings[0].tensor, write.facts, write.resolve_torch()
    factors = f"[{', '.join(write.get_text(scaling.factor) for scaling in scalings)}]"
    may_be_half = facts.may_be_cast or (write.has_unknown_callers and facts.has_grad_node)
    if operands == {OperandKind.ZERO_DIM} and torch:
        # Stacked factors have a dimension, so their dtype takes part in type promotion.
        needs_cast = may_be_half or facts.promotion >= Promotion.REACHED
        return _ScaleExpression(f"{torch.name}.stack({factors})", needs_cast, torch.edits)
    if operands != {OperandKind.NUMBER} or facts.is_scripted:  # TorchScript has no new_tensor
        return None
    if not may_be_half or all(_is_exact_in_half(scaling.factor) for scaling in scalings):
        return _ScaleExpression(f"{tensor}.new_tensor({factors})", False)
    if torch is None:
        return None
    dtype = f"{torch.name}.promote_types({tensor}.dtype, {torch.name}.float32)"
    return _ScaleExpression(f"{tensor}.new_tensor({factors}, dtype={dtype})", True, torch.edits)


def _is_exact_in_half(factor: ast.expr) -> bool:
    value = factor.value if isinstance(factor, ast.Constant) else None
    # bfloat16 is the upper half of a float32; within this range, float16 is exact too.
    return (
        isinstance(value, int | float)
        and 2**-7 <= value <= 2**8
        and struct.unpack("f", struct.pack(">f", value)[:2][::-1].rjust(4, b"\0"))[0] == value
    )


def _remove_later_statements(write: WriteContext, statements: list[ast.stmt]) -> Iterator[Edit]:
    """Delete all `statements` but the first, and move their comments to the end of its line."""
    source, line = write.source, statements[0].lineno
    line_end = source.get_offset(line) + len(source.lines[line - 1].rstrip())
    for rank, statement in enumerate(statements[1:], InsertionOrder.TRAILING):
        start, end = get_line_range(source, statement)
        yield Edit(source.path, start, end, "")
        if comment := source.text[write.get_range(statement)[1] : end].strip():
            yield create_insertion(source.path, line_end, f"  {comment}", rank)
