"""Move an optimizer step below the backward that needs the old parameters.

That backward is restricted with `inputs=`, or it would add its gradients to the moved step. Safe
if nothing in between uses the stepped parameters or their gradients, and every gradient that
`inputs=` drops is zeroed before it is used.

Where the step cannot move, the whole update of that backward moves above the update of the step.
"""

import ast
import re
from collections.abc import Iterator

from inplace_fix_analysis.ast_utils import FunctionNode
from inplace_fix_codemods.edits import Candidate, Edit
from inplace_fix_codemods.registry import RewriteSpec, register_rewrite
from inplace_fix_codemods.rewrites.backward_inputs import accepts_inputs
lazy from inplace_fix_codemods.cst_edits import append_keyword_arguments
lazy from inplace_fix_codemods.line_edits import (
    get_line_range,
    insert_after,
    move_above,
    occupies_whole_lines,
)
lazy from inplace_fix_codemods.node_context import NodeLocation
lazy from inplace_fix_codemods.request import FixRequest

SPEC = RewriteSpec("step-order", "the backward that needs the old parameters runs before `step()`")
_DESCRIPTION = "step after that backward, and limit the backward to its own parameters"
_UNKNOWN_OPTIMIZERS = "it assumes that the optimizers share no parameters"
_STEP_DEPENDENT_NAME = re.compile(
    r"(sched|lr|scaler|ema)\w*\.(step|update)$|save|checkpoint", re.IGNORECASE
)


@register_rewrite(SPEC, priority=10)
def propose_later_step(request: FixRequest) -> Iterator[Candidate]:
    facts, project = request.step, request.project
    if facts is None or facts.inputs is None or request.has_stale_graph:
        return
    step, backward = NodeLocation(project, facts.step), NodeLocation(project, facts.backward)
    call, source, block = backward.node, step.source, step.block
    if block is not backward.block or not isinstance(call, ast.Call):
        return
    step_index, backward_index = block.index(step.statement), block.index(backward.statement)
    if step_index >= backward_index or not accepts_inputs(call):
        return
    for each in (step, backward):
        if not (each.is_expression_statement and occupies_whole_lines(source, each.statement)):
            return
    references = (n for n in ast.walk(step.node) if isinstance(n, ast.Name | ast.Attribute))
    names = (name for name in map(ast.unparse, references) if "scaler" not in name.lower())
    owners = {*facts.parameter_owners, *names, *_find_derived_names(step)} - {
        "self"
    }  # its attributes are listed individually
    crossed = block[step_index + 1 : backward_index + 1]
    if any(_depends_on_step(node, owners) for statement in crossed for node in ast.walk(statement)):
        return
    start, end = get_line_range(source, step.statement)
    edits = (
        Edit(source.path, start, end, ""),
        *append_keyword_arguments(source, call, inputs=facts.inputs),
        insert_after(source, backward.statement, source.text[start:end].strip()),
    )
    yield Candidate(_DESCRIPTION, edits)


@register_rewrite(SPEC, priority=11)
def propose_earlier_update(request: FixRequest) -> Iterator[Candidate]:
    move = request.step.update_move if request.step else None
    if move is None or request.has_stale_graph:
        return
    source = request.project.get_source(move.first.path)
    statements = [
        next(s for s in location.statements if location.get_span(s) == location.span)
        for location in (NodeLocation(request.project, span) for span in move[:3])
    ]
    if all(occupies_whole_lines(source, statement) for statement in statements):
        changes = None if move.is_proven else _UNKNOWN_OPTIMIZERS
        description = "run this update first, while the parameters that it needs are unchanged"
        yield Candidate(description, (move_above(source, *statements),), changes)


def _find_derived_names(step: NodeLocation) -> Iterator[str]:
    """The variables and local functions whose definition mentions the stepped optimizer."""
    receiver = getattr(getattr(step.node, "func", None), "value", None)
    optimizer = ast.unparse(receiver) if receiver else ""
    if "scaler" in optimizer.lower():
        optimizer = next(map(ast.unparse, getattr(step.node, "args", ())), "")
    for node in ast.walk(step.source.tree):
        if isinstance(node, ast.Assign | FunctionNode) and node is not step.function:
            parts = ast.walk(node.value if isinstance(node, ast.Assign) else node)
            references = (n for n in parts if isinstance(n, ast.Name | ast.Attribute))
            if optimizer not in map(ast.unparse, references):
                continue
            if isinstance(node, ast.Assign):
                yield from map(ast.unparse, node.targets)
            else:
                yield from (node.name, f"self.{node.name}")


def _depends_on_step(node: ast.AST, owners: set[str]) -> bool:
    """Whether `node` leaves the block, or may expect that the step has run."""
    if isinstance(node, ast.Return | ast.Break | ast.Continue | ast.Yield):
        return True
    if not isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
        return False
    code = ast.unparse(node)
    return code in owners or bool(_STEP_DEPENDENT_NAME.search(code))
