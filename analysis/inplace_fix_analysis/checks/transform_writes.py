"""Facts for fixing a write that a `torch.func` transform rejects."""

import ast
from collections.abc import Iterator

from inplace_fix_analysis.ast_utils import get_called_name, iterate_local_nodes
from inplace_fix_analysis.checks.backward_inputs import iterate_variables
from inplace_fix_analysis.domain.events import WriteEvent
from inplace_fix_analysis.domain.frames import EvaluationSite
from inplace_fix_analysis.domain.reachability import get_reachable_tensors
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.values import AbstractValue, SequenceValue, TensorValue
from inplace_fix_analysis.findings import CloneSite, CopyKind
from inplace_fix_analysis.source import Span
from inplace_fix_analysis.write_facts import UnbatchedAllocation


def is_unbatched(write: WriteEvent) -> bool:
    """Whether `vmap` rejects `write`, rather than a transform that differentiates."""
    return bool(write.tensor.facts and write.tensor.facts.batched_storages)


def find_unbatched_allocation(
    state: InterpreterState, write: WriteEvent
) -> UnbatchedAllocation | None:
    facts, site = write.tensor.facts, write.tensor.storage.site
    if not (facts and facts.batched_storages and site and site.statement):
        return None
    for code, value in iterate_variables(get_variables_at(site)):
        options = [option for _, option in state.get_options(value)]
        batched = [option for option in options if isinstance(option, TensorValue)]
        if (
            batched == options
            and batched
            and {t.storage for t in batched} <= facts.batched_storages
        ):
            return UnbatchedAllocation(site.span, code)
    return None


def get_variables_at(site: EvaluationSite) -> dict[str, AbstractValue]:
    """The local variables whose values at `site` are known after its function has returned."""
    frame = site.frame
    if frame.function is None:
        return {}
    node = frame.function.node
    names = (n for n in iterate_local_nodes(node) if isinstance(n, ast.Name))
    stores = [name for name in names if isinstance(name.ctx, ast.Store)]
    earlier = {name.id for name in stores if name.lineno < site.node.lineno}
    later = {name.id for name in stores if name.lineno >= site.node.lineno}
    parameters = (parameter.arg for parameter in (*node.args.posonlyargs, *node.args.args))
    arguments = zip(parameters, frame.arguments or (), strict=False)
    return {name: value for name, value in arguments if name not in earlier} | {
        str(name): value for name, value in frame.scope.items() if name not in later
    }


def find_buffer_sites(write: WriteEvent, transform: EvaluationSite) -> Iterator[CloneSite]:
    """Where the function of `transform` can pass copies of a module's buffers to that module."""
    if write.tensor.storage.is_parameter:
        return
    calls = []
    for site in write.site.iterate_call_stack():
        if site.frame is transform.frame:
            break
        if isinstance(site.node, ast.Call) and not site.frame.module.is_installed:
            calls.append((site, get_called_name(site.node) == "functional_call"))
    for site, is_functional in reversed(calls):
        if is_functional and len(site.operands or ()) > 2:
            yield _find_buffer_argument(write, site)
            return
        if site.module:
            yield CloneSite(site.span, CopyKind.BUFFERS)
            return


def _find_buffer_argument(write: WriteEvent, call: EvaluationSite) -> CloneSite:
    node, value = (call.operands or [])[2]
    parts = [(node, value)]
    if isinstance(node, ast.Tuple | ast.List) and isinstance(value, SequenceValue):
        parts = list(zip(node.elts, value.items, strict=False))
    for node, value in parts:
        if any(t.storage is write.tensor.storage for _, t in get_reachable_tensors(value)):
            return CloneSite(Span.from_node(call.span.path, node), CopyKind.BUFFER_DICT)
    return CloneSite(call.span, CopyKind.BUFFERS)
