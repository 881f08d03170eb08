"""Probes whether an in-place op has an out-of-place variant, and how the two differ."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from tools.op_table.calls import (
    Function,
    RejectedCallError,
    SampleCall,
    iterate_tensors,
    map_tensors,
    to_column_major,
)
from tools.op_table.dtypes import widen_operands
from tools.op_table.probe import SampleRun, run_sample
from tools.op_table.signatures import get_overload_name, get_schemas


def describe_out_of_place(
    in_place: Function, out_of_place: Function, samples: Sequence[SampleCall]
) -> dict[str, bool] | None:
    """Return the fields of an `OutOfPlaceVariant`, or None if the two ops compute differently."""
    pairs = []
    for sample in samples:
        with suppress(RejectedCallError):
            pairs.append((_run_seeded(in_place, sample), _run_seeded(out_of_place, sample)))
    pairs = [(written, new) for written, new in pairs if written.written is not None]
    if not pairs or not all(_has_same_values(*pair) for pair in pairs):
        return None

    accepted = [written.sample for written, _ in pairs]
    keeps_dtype = all(_get_target(written).dtype == new.outputs[0].dtype for written, new in pairs)
    transposed = [_transpose_target(sample) for sample in accepted]
    return {
        "keeps_dtype": keeps_dtype,
        "promotes": keeps_dtype
        and any(
            old.dtype != new.dtype
            for old, new in _iterate_results(
                in_place, out_of_place, [*map(widen_operands, accepted)]
            )
        ),
        "keeps_strides": all(
            _get_strides(old) == _get_strides(new)
            for old, new in _iterate_results(in_place, out_of_place, transposed)
        ),
        "lowered_by_autocast": _reaches_autocast(out_of_place, accepted[0]),
    }


def _run_seeded(function: Function, sample: SampleCall) -> SampleRun:
    torch.default_generator.manual_seed(0)
    return run_sample(function, sample)


def _get_target(written: SampleRun) -> Tensor:
    return next(iterate_tensors(written.arguments))


def _has_same_values(written: SampleRun, new: SampleRun) -> bool:
    if new.written is not None or not new.outputs:
        return False
    target, result = _get_target(written), new.outputs[0]
    return target.shape == result.shape and torch.allclose(
        target, result.to(target.dtype), atol=1e-5, equal_nan=True
    )


def _iterate_results(
    in_place: Function, out_of_place: Function, samples: Sequence[SampleCall]
) -> Iterator[tuple[Tensor, Tensor]]:
    for sample in samples:
        with suppress(RejectedCallError):
            yield (
                _get_target(run_sample(in_place, sample)),
                run_sample(out_of_place, sample).outputs[0],
            )


def _transpose_target(sample: SampleCall) -> SampleCall:
    return sample | map_tensors({0: sample[0]}, to_column_major)


def _get_strides(tensor: Tensor) -> list[int]:
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


class _KernelLog(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.schemas: list[Any] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.schemas.append(func._schema)
        return func(*args, **(kwargs or {}))


def _reaches_autocast(out_of_place: Function, sample: SampleCall) -> bool:
    """Query the dispatcher, which holds CUDA's autocast lists in a CPU build too."""
    with _KernelLog() as log:  # `square` is on no list, but it calls `pow`
        run_sample(out_of_place, sample)
    return any(
        torch._C._dispatch_has_kernel_for_dispatch_key(get_overload_name(schema), key)
        for schema in (*get_schemas(out_of_place.__name__), *log.schemas)
        for key in ("AutocastCPU", "AutocastCUDA")
    )
