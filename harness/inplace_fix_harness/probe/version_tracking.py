"""Identify the offending write where saves cannot be hooked, as under `torch.func`.

PyTorch's own version check applies there. Its error gives the tensor's shape and saved version,
which usually match only one of the recent writes.
"""

import sys
from collections import deque
from typing import NamedTuple

import torch

from .call_sites import RawStack, capture_stack, resolve_stack
from .protocol import ObservedWrite
from .torch_errors import get_op_name, parse_version_mismatch

_MAX_WRITE_COUNT = 1024


class VersionedWrite(NamedTuple):
    operation: str
    stack: RawStack
    dtype: torch.dtype
    shape: tuple[int, ...]
    version: int
    producer_op: str  # as in VersionMismatch

    @property
    def write(self) -> ObservedWrite:
        return ObservedWrite(self.operation, resolve_stack(self.stack))


class VersionTracker:
    def __init__(self) -> None:
        self.depth = 0  # the nesting depth of regions without hooks
        self._writes: deque[VersionedWrite] = deque(maxlen=_MAX_WRITE_COUNT)

    def on_write(self, operation: str, tensor: torch.Tensor) -> None:
        if not tensor.is_inference() and not tensor.is_nested:
            stack, node = capture_stack(sys._getframe()), type(tensor.grad_fn).__name__
            state = tensor.dtype, tuple(tensor.shape), tensor._version, get_op_name(node)
            self._writes.append(VersionedWrite(operation, stack, *state))

    def find_offending_write(self, error: RuntimeError) -> VersionedWrite | None:
        """Return None unless the writes that match `error` all have the same source location."""
        mismatch = parse_version_mismatch(str(error))
        state = mismatch.shape, mismatch.saved_version
        matches = [entry for entry in self._writes if (entry.shape, entry.version) == state]
        same_op = [entry for entry in matches if entry.producer_op == mismatch.producer_op]
        by_write = {entry.write: entry for entry in same_op or matches}
        return next(iter(by_write.values())) if len(by_write) == 1 else None
