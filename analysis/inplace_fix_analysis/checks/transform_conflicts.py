"""Which writes would fail under backward hooks or `vmap`, which the program may not use yet.

The results select the writes for `--all --for`, and never decide whether a rewrite is safe.
"""

from inplace_fix_analysis.domain.events import WriteEvent
from inplace_fix_analysis.domain.frames import EvaluationSite, Frame
from inplace_fix_analysis.domain.reachability import get_reachable_tensors
from inplace_fix_analysis.domain.storage import UNKNOWN_CALL_ORIGINS, Origin, Storage
from inplace_fix_analysis.domain.values import AbstractValue, Instance
from inplace_fix_analysis.models.pytorch.dtypes import is_integral
from inplace_fix_analysis.write_facts import WriteKind

# A tensor that a function receives, or None for the parameters and buffers of the model.
type BatchSource = Storage | None


def breaks_hooks(write: WriteEvent) -> bool:
    """Whether it is the first write to a tensor since that entered or left a module."""
    storage, previous = write.tensor.storage, write.tensor.last_write
    if not (write.had_grad_node or storage.is_opaque):
        return False
    wrapped_at = write.module_exit_time or (0 if storage.origin is not Origin.FRESH else -1)
    for site in write.site.iterate_call_stack():
        call = site.frame.call
        if call and call.module and storage.created_at < site.frame.started_at:
            wrapped_at = max(wrapped_at, site.frame.started_at)
    if write.kind is WriteKind.INPLACE_ARGUMENT and (write.layer or storage.is_opaque):
        return True
    return wrapped_at >= (previous.time if previous and previous.is_grad_enabled else 0)


def breaks_vmap(write: WriteEvent) -> bool:
    """Whether it passes `out=`, or an operand may be batched while the target is not."""
    if write.kind in (WriteKind.OUT, WriteKind.INPLACE_ARGUMENT):
        return write.kind is WriteKind.OUT
    return bool(find_missing_sources(write))


def find_missing_sources(write: WriteEvent) -> set[BatchSource]:
    """The inputs on which an operand of `write` depends, and its target does not."""
    operands = [
        value
        for _, value in write.site.operands or ()
        if all(t.storage is not write.tensor.storage for _, t in get_reachable_tensors(value))
    ]
    sources = find_batch_sources(write, operands)
    return sources and sources - find_batch_sources(write, [write.tensor])


def find_batch_sources(write: WriteEvent, values: list[AbstractValue]) -> set[BatchSource]:
    """The inputs of the function of `write` on which `values` depend just before it."""
    frame, pending = write.site.frame, list(values)
    sources: set[BatchSource] = set()
    visited: set[Storage] = set()
    while pending:
        value = pending.pop()
        if isinstance(value, Instance) and value.is_module:
            continue
        for _, tensor in get_reachable_tensors(value):
            if (storage := tensor.storage) in visited:
                continue
            visited.add(storage)
            sites = [w.site for w in storage.writes or () if w.time < write.time]
            if storage.origin in (Origin.STATE, Origin.OPTION):
                is_constant = is_integral(tensor.dtype) or storage.is_integral or storage.is_opaque
                sources.update([] if is_constant and not tensor.autograd.node else [None])
            elif storage.origin is Origin.ARGUMENT or storage.created_at < frame.started_at:
                sources.add(storage)
            elif storage.site:
                sites.append(storage.site)
            for site in sites:
                if call := _find_site_in_frame(site, frame):
                    pending += [operand for _, operand in call.operands or ()]
                    is_unknown = site is storage.site and storage.origin in UNKNOWN_CALL_ORIGINS
                    if is_unknown or _may_use_parameters(call):
                        sources.add(None)
    return sources


def _find_site_in_frame(site: EvaluationSite, frame: Frame) -> EvaluationSite | None:
    """`site`, or the call in `frame` that led to it."""
    return next((call for call in site.iterate_call_stack() if call.frame is frame), None)


def _may_use_parameters(call: EvaluationSite) -> bool:
    if call.module:
        return call.module.layer is None or "weight" in call.module.attributes
    return any(getattr(value, "is_module", False) for _, value in call.operands or ())
