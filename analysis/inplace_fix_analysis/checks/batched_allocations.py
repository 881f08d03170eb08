"""The variables from which `--all` can allocate a filled tensor, so that `vmap` batches it."""

import ast
from collections.abc import Iterator

from inplace_fix_analysis.ast_utils import find_enclosing_statements, get_called_name
from inplace_fix_analysis.checks.transform_conflicts import find_batch_sources, find_missing_sources
from inplace_fix_analysis.checks.transform_writes import get_variables_at
from inplace_fix_analysis.domain.events import WriteEvent
from inplace_fix_analysis.domain.frames import EvaluationSite
from inplace_fix_analysis.domain.storage import Origin
from inplace_fix_analysis.domain.values import AbstractValue, GuardedUnion, TensorValue
from inplace_fix_analysis.limits import LIMITS
from inplace_fix_analysis.write_facts import UnbatchedAllocation, WriteKind

_FACTORIES = frozenset(
    pattern.format(name)
    for name in ("zeros", "ones", "empty")
    for pattern in ("{}", "{}_like", "new_{}")
)
_LAYER_ORIGINS = (Origin.LAYER_OUTPUT, Origin.SUPPLIED_OUTPUT)


def find_batched_allocations(write: WriteEvent) -> tuple[UnbatchedAllocation, ...]:
    """Each variable is a tensor at the allocation, and is batched whenever a filled value is."""
    storage, site = write.tensor.storage, write.tensor.storage.site
    if write.kind is not WriteKind.INDEX or not site or site.frame is not write.site.frame:
        return ()
    call, fills = site.node, storage.writes or []
    if storage.is_opaque or write.tensor.is_array or len(fills) > LIMITS.max_recent_writes:
        return ()
    if not isinstance(call, ast.Call) or get_called_name(call) not in _FACTORIES:
        return ()
    if getattr(site.statement, "value", None) is not call:
        return ()
    required = set().union(*map(find_missing_sources, fills))
    variables, allocations = get_variables_at(site), []
    for name, is_assigned in _iterate_used_names(site, fills):
        value = variables.get(name)
        options = [v for _, v in value.options] if isinstance(value, GuardedUnion) else [value]
        if all(
            option
            and _is_tensor(option, is_assigned)
            and required <= find_batch_sources(fills[0], [option])
            for option in options
        ):
            allocations.append(UnbatchedAllocation(site.span, name))
    return tuple(allocations)


def _is_tensor(value: AbstractValue, is_assigned: bool) -> bool:
    """A tensor's items accept only tensors and numbers, and a layer returns no number."""
    if not isinstance(value, TensorValue) or value.is_array or value.storage.is_type_tested:
        return False
    return value.storage.is_known_tensor or (is_assigned and value.storage.origin in _LAYER_ORIGINS)


def _iterate_used_names(
    allocation: EvaluationSite, fills: list[WriteEvent]
) -> Iterator[tuple[str, bool]]:
    """The variables that cannot be None at `allocation`, and whether a fill assigns them whole."""
    tree = allocation.frame.module.source.tree
    block, index = find_enclosing_statements(tree, allocation.span)[-1]
    statements, values = {fill.site.statement for fill in fills}, []
    for statement in block[index + 1 :]:
        if not isinstance(statement, ast.Assign | ast.AugAssign | ast.Expr):
            break
        if statement in statements and not isinstance(statement, ast.Expr):
            values.append(statement.value)
    for value in reversed(values):
        yield from ((name, isinstance(value, ast.Name)) for name in _iterate_operand_names(value))
    for child in ast.iter_child_nodes(allocation.node):
        argument = child.value if isinstance(child, ast.keyword) else child
        if not isinstance(argument, ast.Name):
            yield from ((name, False) for name in _iterate_operand_names(argument))


def _iterate_operand_names(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Name(name):
            yield name
        case ast.BinOp(left, _, right):
            yield from _iterate_operand_names(left)
            yield from _iterate_operand_names(right)
        case ast.Attribute(inner) | ast.Subscript(inner) | ast.Call(inner):
            yield from _iterate_operand_names(inner)
