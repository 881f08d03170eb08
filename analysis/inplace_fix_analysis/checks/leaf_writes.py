"""What a write to a leaf means: an update of a trained tensor, or an op on an activation."""

import ast
import re

from inplace_fix_analysis.ast_utils import find_enclosing_statements
from inplace_fix_analysis.checks.gradient_uses import iterate_ancestors
from inplace_fix_analysis.domain.autograd_graph import is_leaf
from inplace_fix_analysis.domain.events import GradientAction, WriteEvent
from inplace_fix_analysis.domain.frames import EvaluationSite
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.storage import GradNode, Origin, Storage
from inplace_fix_analysis.source import Span

_OPTIMIZER_CALL = re.compile(r"(?i)optim|adam|sgd|\blr=")


def is_trained_leaf(state: InterpreterState, write: WriteEvent) -> bool:
    """Whether the target variable of `write` must remain a leaf.

    It need not if the gradient is taken only through another variable, such as the caller's.
    """
    storage = write.tensor.storage
    if not (is_leaf(write.tensor.autograd) and storage.is_trained):
        return False
    is_used_through_target = not write.bit or storage.trained_writes & write.bit
    return bool(is_used_through_target or storage.is_parameter or _follows_backward(state, write))


def is_leaf_update(state: InterpreterState, write: WriteEvent) -> bool:
    """Whether `write` initializes a leaf, or updates one after a backward."""
    if not is_leaf(write.tensor.autograd) or loses_gradient(state, write):
        return False
    return _follows_backward(state, write) or _is_initialization(state, write)


def loses_gradient(state: InterpreterState, write: WriteEvent) -> bool:
    """Whether `no_grad` around `write` would cut off a value that is meant to be trained."""
    storage = write.tensor.storage
    ancestors = _collect_operand_ancestors(write) if write.leaf else set()
    if any(node.is_gradient for node in ancestors):
        return True  # `create_graph` asks for an update that can be differentiated
    if not _has_other_leaf(write, ancestors):
        return False
    # An update may read other parameters, as a moving average does.
    if storage.origin is Origin.STATE or storage.trained_writes == -1:
        return not (_follows_backward(state, write) or _is_initialization(state, write))
    return not (storage.is_trained and _follows_backward(state, write))


def _has_other_leaf(write: WriteEvent, ancestors: set[GradNode]) -> bool:
    """Whether a value with `ancestors` may have a gradient for a tensor besides the target."""
    return any(not node.edges and node is not write.tensor.autograd.node for node in ancestors)


def _collect_operand_ancestors(write: WriteEvent) -> set[GradNode]:
    return set(iterate_ancestors((0, t.autograd.node) for t in write.operands if t.autograd.node))


def may_be_optimized(storage: Storage) -> bool:
    """Whether the copy of a leaf, which has `storage`, may need to be a leaf itself."""
    if storage.is_trained or not storage.escape_reason:
        return storage.is_trained
    # A tensor that receives a trained value is an activation, unless an optimizer gets it.
    receivers = (ast.unparse(save.site.node) for save in storage.possible_saves)
    writes = storage.writes or ()
    is_activation = any(_has_other_leaf(w, _collect_operand_ancestors(w)) for w in writes)
    return not is_activation or any(map(_OPTIMIZER_CALL.search, receivers))


def find_view_base(write: WriteEvent) -> Span | None:
    """The variable from which an earlier statement took the view that `write` changes."""
    tensor, span = write.tensor, None
    while write.leaf and tensor.base and (site := tensor.view_site):
        operands = [node for node, value in site.operands or () if value is tensor.base]
        if operands and isinstance(operands[0], ast.Name):
            is_earlier = site.statement and site.statement is not write.site.statement
            span = Span.from_node(site.span.path, operands[0]) if is_earlier else span
        tensor = tensor.base
    return span


def _follows_backward(state: InterpreterState, write: WriteEvent) -> bool:
    trace, storage = state.trace, write.tensor.storage
    # A global is evaluated at its first use, so its `created_at` may be too late.
    start = 0 if storage.origin is not Origin.FRESH else storage.created_at
    reads = (event for event in trace.gradient_events if event.action is GradientAction.USE)
    times = [*(event.time for event in reads), *(event.time for event in trace.backwards)]
    return any(start < time < write.time for time in times)


def _is_in_graph(state: InterpreterState, write: WriteEvent) -> bool:
    """Whether a backward reaches an operation that used the leaf before `write`."""
    leaf = write.tensor.autograd.node
    nodes = (node for backward in state.trace.backwards for node in backward.reached)
    return any(n.time < write.time and any(p is leaf for _, p in n.edges) for n in nodes)


def _is_initialization(state: InterpreterState, write: WriteEvent) -> bool:
    """Whether `write` is in a constructor, or at module level outside a loop.

    So is a write by the function that created a trained leaf, before any use of it.
    """
    site, origin = write.site, write.tensor.autograd.leaf_site
    names = [call.frame.name for call in site.iterate_call_stack()]
    if "__init__" in names or not (any(names) or is_in_loop(site)):
        return True
    is_local = origin is not None and origin.frame is site.frame
    return is_local and is_trained_leaf(state, write) and not _is_in_graph(state, write)


def is_in_loop(site: EvaluationSite) -> bool:
    ancestors = find_enclosing_statements(site.frame.module.source.tree, site.span)
    return any(isinstance(block[index], ast.For | ast.While) for block, index in ancestors)
