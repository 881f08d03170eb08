"""Limit a backward pass to the parameters that it trains: `loss.backward(inputs=...)`.

It then skips the layers that an earlier step updated. Safe if every gradient that it omits is
zeroed before it is used, which validation checks for each caller.
"""

import ast
from collections.abc import Iterator

from inplace_fix_analysis.ast_utils import get_called_name
from inplace_fix_codemods.edits import Candidate, Edit
from inplace_fix_codemods.registry import Insertions, RewriteSpec, register_rewrite
lazy from inplace_fix_codemods.cst_edits import append_keyword_arguments
lazy from inplace_fix_codemods.node_context import NodeLocation
lazy from inplace_fix_codemods.request import FixRequest

SPEC = RewriteSpec(
    "backward-inputs",
    "`inputs=` limits a backward to the parameters that it trains",
    validated_insertions=Insertions.BACKWARD_INPUTS,
)


@register_rewrite(SPEC, priority=5)
def propose_backward_inputs(request: FixRequest) -> Iterator[Candidate]:
    pairs = request.step.own_inputs if request.step else ()
    if not pairs or len(dict(pairs)) < len(pairs):
        return
    edits: list[Edit] = []
    for span, inputs in pairs:
        backward = NodeLocation(request.project, span)
        if not (inputs and isinstance(call := backward.node, ast.Call) and accepts_inputs(call)):
            return
        edits += append_keyword_arguments(backward.source, call, inputs=inputs)
    changes = "the other optimizers no longer apply the gradient of this loss"
    description = "limit that backward to the parameters that it trains"
    yield Candidate(description, tuple(edits), changes if request.has_stale_graph else None)


def accepts_inputs(call: ast.Call) -> bool:
    """Whether `call` is a `backward` that is known to have no `inputs` argument yet."""
    keywords = {keyword.arg for keyword in call.keywords}
    return get_called_name(call) == "backward" and keywords.isdisjoint(("inputs", None))
