"""Find the expressions to clone from the names that referred to a saved tensor during a run."""

import ast
from collections.abc import Iterator, Sequence
from itertools import chain, islice, pairwise, product
from typing import NamedTuple

from inplace_fix_analysis.ast_utils import get_called_name
from inplace_fix_analysis.findings import CloneSite, CopyKind
from inplace_fix_analysis.project.database import Project
from inplace_fix_analysis.source import Span
from inplace_fix_codemods.node_context import NodeLocation
from inplace_fix_harness.diagnosis.source_locations import is_project_file, locate_operations
from inplace_fix_harness.probe.protocol import (
    CONTAINER_SUFFIX,
    MODULE_SUFFIX,
    FaultDetails,
    FaultKind,
    FrameReferences,
    ResultType,
)

_MAX_COMBINATIONS = 6
_NON_TENSOR_NODES = (ast.Constant, ast.Slice, ast.Lambda, ast.JoinedStr, ast.Starred, ast.Dict)

type CloneSites = tuple[CloneSite, ...]


class _SavingFrame(NamedTuple):
    operations: list[NodeLocation]  # that the frame may have been executing
    names: tuple[str, ...]  # that refer to the saved tensor in this frame


def find_clone_sites(project: Project, faults: Sequence[FaultDetails]) -> list[CloneSites]:
    """Alternative sets of sites that protect the saves of all `faults`, the likeliest first."""
    per_fault = (tuple(dict.fromkeys(_generate_alternatives(project, fault))) for fault in faults)
    combinations = islice(product(*dict.fromkeys(per_fault)), _MAX_COMBINATIONS)
    return list(dict.fromkeys(tuple(dict.fromkeys(chain(*groups))) for groups in combinations))


def find_source_operands(project: Project, write: Span) -> CloneSites:
    """The operand that `write` reads, to be cloned if it overlaps the destination."""
    location = NodeLocation(project, write)
    operands, statement = [], location.statement
    if isinstance(location.node, ast.Call):
        operands = location.node.args[:1]
    elif isinstance(statement, ast.Assign | ast.AugAssign):
        operands = [statement.value]
    return tuple(CloneSite(location.get_span(operand)) for operand in operands)


def _generate_alternatives(project: Project, fault: FaultDetails) -> Iterator[CloneSites]:
    references = fault.frame_references or [FrameReferences((), 0)] * len(fault.save_calls)
    frames = [
        _SavingFrame(operations, reference.names)
        for call, reference in zip(fault.save_calls, references, strict=False)
        if is_project_file(project, call.path) and (operations := locate_operations(project, call))
    ]
    if not frames or _is_repeated_write(fault):
        return
    if fault.kind is FaultKind.RECOMPUTED:
        yield from _find_captured_tensor(frames)
    saving_ops, names = frames[0]
    for op in saving_ops:
        kinds = ((operand, _get_copy_kind(operand, names)) for operand in _iter_operands(op.node))
        if sites := tuple(CloneSite(op.get_span(operand), kind) for operand, kind in kinds if kind):
            yield sites
    for frame in reversed(frames):
        for op in frame.operations:
            callee = op.node.func if isinstance(op.node, ast.Call) else None
            if callee and ast.unparse(callee) + MODULE_SUFFIX in frame.names:
                yield (CloneSite(op.span, CopyKind.PARAMETERS),)
                return
    # A tensor without a name is the result of the saving op, or a temporary operand.
    results = [
        site
        for op in saving_ops
        if isinstance(op.node, ast.Call | ast.BinOp)
        and (site := _find_result_site(op, fault.result_type))
    ]
    temporaries = [
        CloneSite(op.get_span(operand))
        for op in saving_ops
        for operand in _iter_operands(op.node)
        if _may_be_temporary(operand) or not fault.frame_references
    ]
    for site in results + temporaries if fault.is_result else temporaries + results:
        yield (site,)


def _is_repeated_write(fault: FaultDetails) -> bool:
    """Whether the recomputation itself made the write, so that it would copy the changed value."""
    if fault.kind is not FaultKind.RECOMPUTED or not fault.writes:
        return False
    write, functions = fault.writes[0], {(call.path, call.function) for call in fault.save_calls}
    return write.is_in_backward and any((c.path, c.function) in functions for c in write.calls[:1])


def _find_result_site(op: NodeLocation, result_type: ResultType) -> CloneSite | None:
    if result_type is ResultType.UNKNOWN:
        result_type = ResultType.TENSORS if _is_unpacked(op) else ResultType.TENSOR
    if result_type is ResultType.TENSOR:
        return CloneSite(op.span)
    match op.ancestors[1:2]:
        case [ast.Subscript(value, ast.Constant(0)) | ast.Attribute(value, "values") as item] if (
            value is op.node
        ):
            return CloneSite(op.get_span(item))
    return CloneSite(op.span, CopyKind.TENSORS) if result_type is ResultType.TENSORS else None


def _may_be_temporary(operand: ast.expr) -> bool:
    """An attribute may be a property, which the probe does not evaluate."""
    is_attribute = isinstance(operand, ast.Attribute) and ast.unparse(operand).startswith("self.")
    return is_attribute or isinstance(operand, ast.Call | ast.Subscript)


def _is_unpacked(op: NodeLocation) -> bool:
    match op.statement:
        case ast.Assign([ast.Tuple(), *_], value):
            return value is op.node
    return False


def _iter_operands(node: ast.AST) -> Iterator[ast.expr]:
    operands: list[ast.expr] = []
    match node:
        case ast.Call(callee, arguments, keywords):
            operands = [*arguments, *(k.value for k in keywords if k.arg not in ("out", None))]
            if isinstance(callee, ast.Attribute) and not callee.attr.endswith("_"):
                operands.append(callee.value)
        case ast.BinOp(left, _, right):
            operands = [left, right]
        case ast.AugAssign(value=operand) | ast.Subscript(slice=operand):
            operands = [operand]
    for operand in operands:
        items = operand.elts if isinstance(operand, ast.List | ast.Tuple) else [operand]
        yield from (item for item in items if not isinstance(item, _NON_TENSOR_NODES))


def _get_copy_kind(operand: ast.expr, names: Sequence[str]) -> CopyKind | None:
    """None unless `operand` is one of `names` or is derived from one, as in `x[0].t()`."""
    if ast.unparse(operand) + CONTAINER_SUFFIX in names:
        return CopyKind.TENSORS
    node = operand
    while ast.unparse(node) not in names:
        if isinstance(node, ast.Subscript) and ast.unparse(node.value) + CONTAINER_SUFFIX in names:
            break
        node = node.func if isinstance(node, ast.Call) else node
        if not isinstance(node, ast.Attribute | ast.Subscript):
            return None
        if getattr(node, "attr", "") in ("shape", "size", "dtype", "device", "dim", "item"):
            return None
        node = node.value
    return CopyKind.TENSOR


def _find_captured_tensor(frames: list[_SavingFrame]) -> Iterator[CloneSites]:
    """The expression by which a checkpointed function reads the tensor from an outer scope."""
    for inner, outer in pairwise(frames):
        calls = {
            get_called_name(op.node): op for op in outer.operations if isinstance(op.node, ast.Call)
        }
        if checkpoint := calls.get("checkpoint"):
            op = inner.operations[0]
            scope = next((node for node in op.ancestors if isinstance(node, ast.Lambda)), None)
            for node in ast.walk(scope or op.function or op.statement):
                if isinstance(node, ast.Name | ast.Attribute) and ast.unparse(node) in inner.names:
                    yield (CloneSite(op.get_span(node), CopyKind.CAPTURED, checkpoint.span),)
                    return
