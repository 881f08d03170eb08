"""`use_reentrant=True` to `False`, where a gradient hook updates a checkpointed parameter.

A reentrant checkpoint is a backward pass of its own, so the hook runs after each use of a shared
layer. Never safe: the hook then runs once, with the sum of those gradients.
"""

import ast
from collections.abc import Iterator

from inplace_fix_codemods.edits import Candidate, Edit
from inplace_fix_codemods.registry import RewriteSpec, register_rewrite
lazy from inplace_fix_codemods.cst_edits import append_keyword_arguments, replace_expression
lazy from inplace_fix_codemods.node_context import NodeLocation, find_keyword_argument
lazy from inplace_fix_codemods.request import FixRequest

SPEC = RewriteSpec("non-reentrant", "a checkpoint gets `use_reentrant=False`")
_CHANGES = "the hook runs once for each backward, with the summed gradient of all uses"


@register_rewrite(SPEC, priority=580)
def propose_non_reentrant_checkpoint(request: FixRequest) -> Iterator[Candidate]:
    spans = request.step.reentrant_checkpoints if request.step else ()
    edits = [edit for span in spans for edit in _disable_flag(NodeLocation(request.project, span))]
    if edits:
        yield Candidate("recompute within the same backward pass", tuple(edits), _CHANGES)


def _disable_flag(location: NodeLocation) -> tuple[Edit, ...]:
    node = location.node
    flag = find_keyword_argument(node, "use_reentrant") if isinstance(node, ast.Call) else node
    if isinstance(flag, ast.expr):
        return replace_expression(location.source, flag, "False")
    if isinstance(node, ast.Call):
        return append_keyword_arguments(location.source, node, use_reentrant="False")
    return ()
