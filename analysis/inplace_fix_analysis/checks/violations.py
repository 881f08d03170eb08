"""The PyTorch restrictions that a write violates."""

from collections.abc import Iterator
from typing import NamedTuple

from inplace_fix_analysis.ast_utils import RESHAPING_METHODS, reads_overlapping_view
from inplace_fix_analysis.domain.events import WriteEvent
from inplace_fix_analysis.domain.frames import EvaluationSite
from inplace_fix_analysis.domain.path_conditions import UNCERTAIN, Guard
from inplace_fix_analysis.domain.storage import Edge, Origin
from inplace_fix_analysis.rules import Rule
from inplace_fix_analysis.write_facts import WriteKind

_TOLERATE_OVERLAP = {"fill_", "zero_", "masked_fill_", "index_put_", "index_fill_"}


class Violation(NamedTuple):
    """PyTorch rejects the write under `guard` if one of `grad_edges` requires grad."""

    rule: Rule
    guard: Guard
    grad_edges: list[Edge] | None  # None if the violation does not depend on gradients
    site: EvaluationSite | None
    note: str
    is_clone_site: bool = False  # a copy of the result of `site` is a fix


def find_violations(write: WriteEvent) -> list[Violation]:
    if write.out_edges:
        # A caller that passes its own `out` expects no gradient.
        caveat = UNCERTAIN if write.tensor.storage.origin is Origin.ARGUMENT else 0
        return [Violation(Rule.OUT_WITH_GRAD, caveat, write.out_edges, None, "")]
    violations = [] if write.tensor.created_as_array else list(_iterate_immediate_violations(write))
    if violations or not write.split_output_use:
        return violations
    guard, node, restriction = write.split_output_use
    note = f"{restriction.note}; they are used after the write"
    return [Violation(Rule.WRITE_TO_SPLIT_VIEW, guard, [(0, node)], restriction.site, note)]


def _iterate_immediate_violations(write: WriteEvent) -> Iterator[Violation]:
    tensor, storage = write.tensor, write.tensor.storage
    if storage.is_inference and not write.in_inference_mode:
        note = "made in inference mode"
        yield Violation(Rule.WRITE_TO_PROTECTED_VIEW, 0, None, storage.site, note)
    if tensor.overlap_guard is not None and write.kind is not WriteKind.INDEX:
        if write.operation not in RESHAPING_METHODS | _TOLERATE_OVERLAP:
            site, note = tensor.view_site, "expanded here: its elements share memory"
            yield Violation(Rule.OVERLAPPING_WRITE, tensor.overlap_guard, None, site, note)
    for operand in write.operands:
        if operand.storage is storage and reads_overlapping_view(write.site.statement):
            site, note = operand.view_site, "a view of the memory being written"
            yield Violation(Rule.OVERLAPPING_WRITE, 0, None, site, note, is_clone_site=True)
    if write.grad_guard is None:
        return
    if view := tensor.restriction:
        rule = Rule.WRITE_TO_SPLIT_VIEW if view.is_split_output else Rule.WRITE_TO_PROTECTED_VIEW
        needs = [*view.base_edges, *write.result_edges]
        yield Violation(rule, write.grad_guard, needs, view.site, view.note)
    elif write.leaf:
        site, edges = write.leaf
        note = "a leaf that requires grad"
        yield Violation(Rule.WRITE_TO_LEAF, write.grad_guard, edges, site, note)
