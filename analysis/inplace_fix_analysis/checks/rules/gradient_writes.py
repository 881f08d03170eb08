"""Backward methods and hooks that write to their incoming gradient."""

from collections.abc import Iterator

from inplace_fix_analysis.checks.registry import register_check
lazy from inplace_fix_analysis.ast_utils import RESHAPING_METHODS
lazy from inplace_fix_analysis.checks.context import CheckContext
lazy from inplace_fix_analysis.checks.locations import create_finding, create_location
lazy from inplace_fix_analysis.domain.path_conditions import CAVEATS, UNCERTAIN
lazy from inplace_fix_analysis.domain.state import InterpreterState
lazy from inplace_fix_analysis.domain.storage import GradNode
lazy from inplace_fix_analysis.findings import Finding, Role, Severity
lazy from inplace_fix_analysis.rules import Rule

RULES = {
    "overwritten-gradient": (
        "this write changes an incoming gradient that other branches may share",
        "Autograd passes one gradient tensor to several nodes, for example to both sides of an "
        "addition. A backward method or hook that edits it changes the others' gradients silently.",
    )
}

_SHARED_GRADIENT_NOTE = "an addition passes this result's gradient to another branch too"


@register_check
def check_gradient_writes(context: CheckContext) -> Iterator[Finding]:
    state = context.state
    for write in state.trace.writes:
        storage = write.tensor.storage
        node = state.trace.gradient_nodes.get(storage)
        if node is None or write.guard & UNCERTAIN or write.operation in RESHAPING_METHODS:
            continue
        is_shared = _is_shared(state, node) and not write.guard & CAVEATS
        related = []
        if storage.site and storage.site.statement:
            note = _SHARED_GRADIENT_NOTE if is_shared else "applied here"
            related.append(create_location(Role.ORIGIN, storage.site, note))
        severity = Severity.ERROR if is_shared else Severity.WARNING
        yield create_finding(Rule.OVERWRITTEN_GRADIENT, severity, write, related)


def _is_shared(state: InterpreterState, node: GradNode) -> bool:
    for backward in state.trace.backwards:
        consumers = [
            consumer for consumer in backward.reached if any(p is node for _, p in consumer.edges)
        ]
        # The gradients from several users are summed into a new tensor.
        if len(consumers) == 1 and consumers[0].shares_gradient:
            return True
    return False
