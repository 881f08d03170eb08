"""Report what kind of tensor each write of some files changed."""

import sys
from collections.abc import Collection
from typing import Any

import torch

from .call_sites import get_call_site
from .protocol import CallSite, EventSink, WriteTarget
from .write_hooks import describe_write


class TargetObserver:
    def __init__(self, emit_once: EventSink, paths: Collection[str]) -> None:
        self._emit_once = emit_once
        self._paths = frozenset(paths)
        self._first_sizes: dict[CallSite, tuple[int, ...]] = {}

    def on_write(self, operation: str, tensor: torch.Tensor, arguments: tuple[Any, ...]) -> None:
        """A `WriteListener`."""
        caller = sys._getframe(2)  # of the wrapper that calls the listeners
        call = get_call_site(caller.f_code, caller.f_lasti)
        calls: tuple[CallSite, ...] = (call,)
        if call.path not in self._paths:  # torch's own write, as for `inplace=True`
            write = describe_write(operation)
            calls, operation = write.construction_calls or write.calls[:1], ""
        for call in calls:
            if call.path in self._paths and call.extent:
                self._emit_once(self._describe_target(call, operation, tensor, arguments))

    def _describe_target(
        self, call: CallSite, operation: str, tensor: torch.Tensor, arguments: tuple[Any, ...]
    ) -> WriteTarget:
        is_dense = type(tensor) is torch.Tensor and tensor.layout is torch.strided
        if not is_dense or tensor.is_nested or (tensor.requires_grad and tensor.is_leaf):
            return WriteTarget(call, operation, is_rebindable=False)
        # Omitting the sizes that vary bounds the number of distinct events.
        first_sizes = self._first_sizes.setdefault(call, tuple(tensor.shape))
        pairs = zip(tensor.shape, first_sizes, strict=False)
        sizes = tuple(size if size == first else None for size, first in pairs)
        operands = [tensor, *(each for each in arguments if isinstance(each, torch.Tensor))]
        return WriteTarget(
            call,
            operation,
            is_rebindable=torch.is_grad_enabled() or not tensor.requires_grad,
            is_floating=tensor.is_floating_point() or tensor.is_complex(),
            has_grad_node=tensor.requires_grad,
            is_differentiable=torch.is_grad_enabled() and any(t.requires_grad for t in operands),
            sizes=sizes if tensor.dim() == len(first_sizes) else None,
            has_full_mask=operation == "__setitem__" and _is_full_mask(arguments[0], tensor),
        )


def _is_full_mask(index: object, tensor: torch.Tensor) -> bool:
    if type(index) is not torch.Tensor or index.dtype is not torch.bool:
        return False
    return index.shape == tensor.shape and index.is_contiguous() and tensor.is_contiguous()
