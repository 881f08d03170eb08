"""`x[index] = v` to `x = x.index_put((index,), v)`, where `v` may be batched and `x` not.

Safe if `index` is one mask or index tensor, and `v` is a tensor with no more axes than `x[index]`.
"""

import ast
from collections.abc import Iterator

lazy import libcst as cst

from inplace_fix_analysis.ast_utils import is_side_effect_free
from inplace_fix_analysis.rules import Rule
from inplace_fix_codemods.edits import Candidate
from inplace_fix_codemods.registry import RewriteSpec, register_rewrite
lazy from inplace_fix_codemods.cst_edits import build_method_call, transform_node
lazy from inplace_fix_codemods.request import FixRequest

SPEC = RewriteSpec("index-put", "for `vmap`, `x[i] = v` becomes `x = x.index_put((i,), v)`")


@register_rewrite(SPEC, priority=145, per_write=True)
def propose_index_put(request: FixRequest) -> Iterator[Candidate]:
    write = request.write
    statement, node, facts = write.statement, write.node, write.facts
    is_needed = request.rule is Rule.WRITE_IN_TRANSFORM if request.rule else facts.breaks_vmap
    if not (is_needed and facts.is_index_put) or facts.is_expanded:
        return
    if not isinstance(statement, ast.Assign) or statement.targets != [node]:
        return
    if not isinstance(node, ast.Subscript) or "#" in write.get_text(node):
        return
    # The index is now evaluated before the value, and each call copies the whole tensor.
    if not is_side_effect_free(node.slice) or write.find_invariant_loop(node.value):
        return
    if any(isinstance(child, ast.NamedExpr) for child in ast.walk(statement)):
        return
    preserved = [node.value, node.slice, statement.value]
    edits = transform_node(write.source, statement, _call_index_put, preserved)
    yield Candidate("fill a new tensor, which vmap can batch", edits)


def _call_index_put(assignment: cst.Assign) -> cst.Assign:
    target = assignment.targets[0]
    subscript = cst.ensure_type(target.target, cst.Subscript)
    index = cst.ensure_type(subscript.slice[0].slice, cst.Index).value
    indices = cst.Tuple([cst.Element(index)])
    value = build_method_call(subscript.value, "index_put", indices, assignment.value)
    return assignment.with_changes(
        targets=[target.with_changes(target=subscript.value)], value=value
    )
