"""Wrap the update of a buffer in `torch.no_grad()`. Unsafe: the first gradient changes."""

from collections.abc import Iterator

from inplace_fix_analysis.rules import Rule
from inplace_fix_codemods.edits import Candidate, merge_candidates
from inplace_fix_codemods.registry import register_rewrite
from inplace_fix_codemods.rewrites.no_grad_update import SPEC, disable_grad_mode
lazy from inplace_fix_codemods.node_context import NodeLocation
lazy from inplace_fix_codemods.request import FixRequest

_DESCRIPTION = "update the buffer with gradient recording off"
_CHANGES = "no gradient flows through the buffer"


@register_rewrite(SPEC, priority=10, rules=[Rule.GRAPH_IN_BUFFER])
def propose_no_grad_buffer_update(request: FixRequest) -> Iterator[Candidate]:
    if request.location and (
        edits := disable_grad_mode(request, request.location, request.finding_lines)
    ):
        yield Candidate(_DESCRIPTION, edits, _CHANGES)


@register_rewrite(SPEC, priority=590)
def propose_no_grad_for_retained_graph(request: FixRequest) -> Iterator[Candidate]:
    """With `retain_graph=True`, the graph in the buffer fails at the optimizer step instead."""
    spans = request.step.buffer_writes if request.step and request.has_stale_graph else ()
    writes = [NodeLocation(request.project, span) for span in spans]
    edit_groups = [
        disable_grad_mode(
            request, write, [w.statement.lineno for w in writes if w.block is write.block]
        )
        for write in writes
    ]
    if edit_groups and all(edit_groups):
        yield merge_candidates([Candidate(_DESCRIPTION, edits, _CHANGES) for edits in edit_groups])
