"""Construct, transform and invoke sample calls."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from inplace_fix_analysis.ops import Key

Function = Callable[..., Any]
SampleCall = dict[Key, Any]
"""Arguments by position or keyword, the positions first and in order."""

_GENERATOR = torch.Generator().manual_seed(0)


def call(*args: object, **kwargs: object) -> SampleCall:
    return dict([*enumerate(args), *kwargs.items()])


def create_floats(*shape: int) -> Tensor:
    """Values well inside (0, 1), the domain that nearly every op accepts."""
    return torch.rand(shape, generator=_GENERATOR) * 0.8 + 0.1


def create_labels(*shape: int) -> Tensor:
    return torch.randint(2, shape, generator=_GENERATOR)


def create_mask(*shape: int) -> Tensor:
    return create_labels(*shape).bool()


def flatten_tensors(value: object) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in flatten_tensors(item)]
    return []


def get_tensor_arguments(sample: SampleCall) -> dict[Key, list[Tensor]]:
    return {key: tensors for key, value in sample.items() if (tensors := flatten_tensors(value))}


def iterate_tensors(sample: SampleCall) -> Iterator[Tensor]:
    for value in sample.values():
        yield from flatten_tensors(value)


def map_tensors(sample: SampleCall, transform: Callable[[Tensor], Tensor]) -> SampleCall:
    """Return `sample` with `transform` applied to every tensor, in order."""

    def visit_value(value: object) -> object:
        if isinstance(value, Tensor):
            return transform(value)
        if isinstance(value, list | tuple) and flatten_tensors(value):
            return type(value)(visit_value(item) for item in value)
        return value

    return {key: visit_value(value) for key, value in sample.items()}


def clone_arguments(sample: SampleCall) -> SampleCall:
    """Return a copy of `sample` in which every tensor has its own storage."""
    return map_tensors(sample, Tensor.clone)


def to_column_major(tensor: Tensor) -> Tensor:
    """Return the same values in dense memory that is not contiguous."""
    reverse = list(reversed(range(tensor.dim())))
    return tensor.permute(reverse).contiguous().permute(reverse).clone()


class RejectedCallError(Exception):
    """The op does not accept this call."""


def invoke_sample(function: Function, sample: SampleCall) -> Any:
    args = [value for key, value in sample.items() if isinstance(key, int)]
    kwargs = {key: value for key, value in sample.items() if isinstance(key, str)}
    try:
        result = function(*args, **kwargs)
    except Exception as error:  # torch raises many exception types for invalid arguments
        raise RejectedCallError from error
    if result is NotImplemented:
        raise RejectedCallError
    return result
