"""Add what a run shows about the targets of writes to their static facts, for `--all --verify`.

A run covers some inputs only. It therefore removes no rewrite blocker, and changes neither
`promotion` nor `is_floating`, on which a rewrite relies to keep the dtype of every input.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from inplace_fix_analysis.source import Span
from inplace_fix_analysis.write_facts import OperandKind, WriteFacts, WriteKind
from inplace_fix_harness.execution.launch import launch_command
from inplace_fix_harness.execution.options import HarnessOptions
from inplace_fix_harness.execution.versions import ProjectVersion
from inplace_fix_harness.probe.protocol import WriteTarget
from inplace_fix_harness.probe.settings import ProbeMode, ProbeSettings


class ObservedWrites:
    """`spans` are the keys of the writes whose facts may be refined."""

    def __init__(self, targets: Sequence[WriteTarget], spans: Collection[Span]) -> None:
        self._spans = frozenset(spans)
        self._targets: dict[str, list[WriteTarget]] = defaultdict(list)
        for target in targets:
            self._targets[target.call.path].append(target)

    def __bool__(self) -> bool:
        return bool(self._targets)

    def refine_facts(self, facts: WriteFacts) -> WriteFacts:
        # A number, container or array that analysis has seen outweighs a tensor in one run.
        if facts.span not in self._spans or facts.may_be_number or facts.is_array:
            return facts
        targets = [t for t in self._targets.get(facts.span.path, ()) if _is_target_of(t, facts)]
        if not targets or not all(target.is_rebindable for target in targets):
            return facts
        sizes = _merge_sizes(targets)
        has_full_mask = facts.operand is OperandKind.NUMBER and all(
            t.has_full_mask for t in targets
        )
        return replace(
            facts,
            is_tensor=True,
            is_certain=True,
            has_grad_node=facts.has_grad_node or any(t.has_grad_node for t in targets),
            is_differentiable=facts.is_differentiable or any(t.is_differentiable for t in targets),
            is_discrete=facts.is_discrete or not any(target.is_floating for target in targets),
            sizes=facts.sizes or sizes,
            last_size=facts.last_size or (sizes[-1] if sizes else None),
            has_full_mask=facts.has_full_mask or has_full_mask,
        )


def observe_writes(
    command: Sequence[str], root: Path, spans: Collection[Span], options: HarnessOptions
) -> tuple[ObservedWrites, str | None]:
    """Run `command` on the unedited project; also return its error. Raises `HarnessError`."""
    paths = tuple(sorted({span.path for span in spans}))
    settings = ProbeSettings(ProbeMode.PRESERVED, observed_files=paths)
    run = launch_command(command, ProjectVersion(root), settings, options)
    return ObservedWrites(run.get_events(WriteTarget), spans), run.error if run.failed else None


def _is_target_of(target: WriteTarget, facts: WriteFacts) -> bool:
    path, line, _, extent = target.call
    call_span = Span(path, line, *extent or (0, 0, 0))
    match facts.kind:
        case WriteKind.INPLACE_ARGUMENT:
            return not target.operation and call_span.contains(facts.span)
        case WriteKind.INDEX:  # in `x[i] += v`, the operator shows nothing about `x`
            is_same_start = call_span[1:3] == facts.span[1:3]
            return (
                target.operation == "__setitem__"
                and is_same_start
                and facts.span.contains(call_span)
            )
        case WriteKind.OPERATOR:
            return target.operation.startswith("__i") and call_span == facts.span
        case _:  # Python starts a method call that spans lines at the method's name
            return target.operation == facts.operation and call_span[3:] == facts.span[3:]


def _merge_sizes(targets: Sequence[WriteTarget]) -> tuple[int | None, ...] | None:
    """The sizes that all `targets` share, except the first, which is usually the batch size."""
    shapes = [target.sizes for target in targets if target.sizes]
    if len(shapes) < len(targets) or len(set(map(len, shapes))) > 1:
        return None
    _, *axes = zip(*shapes, strict=True)
    return None, *(sizes[0] if len(set(sizes)) == 1 else None for sizes in axes)
