"""Snapshots of the values that a program exposes, and their comparison."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy
import torch

# A safe fix changes the name of the autograd node, and addresses differ between runs.
_DECIMAL = re.compile(r"-?\d+\.\d+")
_UNSTABLE_TEXT = re.compile(r",\s+grad_fn=<[^>]*>|0x[0-9a-f]{6,}")


@dataclass(frozen=True)
class Observation:
    label: str
    value: object  # a detached tensor, a number or a string


def snapshot_value(label: str, value: object) -> Iterator[Observation]:
    """Flatten `value` into copies that later writes cannot change."""
    match value:
        case torch.Tensor():
            yield Observation(label, value.detach().clone())
        case numpy.ndarray() | numpy.generic():
            yield Observation(f"{label} (NumPy)", torch.from_numpy(numpy.array(value)))
        case int() | float():
            yield Observation(label, value)
        case list() | tuple():
            for index, item in enumerate(value):
                yield from snapshot_value(f"{label}[{index}]", item)
        case dict():
            yield from snapshot_value(label, list(value.items()))
        case _:
            yield Observation(label, _UNSTABLE_TEXT.sub("", str(value)))


def snapshot_state(namespace: Mapping[str, object]) -> Iterator[Observation]:
    """The gradients of global leaves, and what global modules have registered.

    Values are left out: a safe fix may change a tensor that the program never reads again.
    """
    for name, value in sorted(namespace.items()):
        if isinstance(value, torch.nn.Module):
            yield Observation(f"buffers of {name}", str(list(dict(value.named_buffers()))))
            for key, parameter in value.named_parameters():
                yield Observation(f"parameter {name}.{key}", "registered")
                yield from _snapshot_gradient(f"{name}.{key}", parameter)
        elif isinstance(value, torch.Tensor) and _is_leaf(value):
            yield from _snapshot_gradient(name, value)


def _is_leaf(tensor: torch.Tensor) -> bool:
    try:
        return tensor.is_leaf
    except RuntimeError:  # an output of `unbind` whose base was written afterwards
        return False


def _snapshot_gradient(name: str, leaf: torch.Tensor) -> Iterator[Observation]:
    # None counts as zero: `x.zero_()` gives a zero gradient where `zeros_like(x)` gives none.
    if leaf.grad is not None and leaf.grad.any():
        yield from snapshot_value(f"gradient of {name}", leaf.grad)


def contains_nan(observation: Observation) -> bool:
    value = observation.value
    if isinstance(value, torch.Tensor):
        return bool(value.isnan().any())
    return isinstance(value, float) and math.isnan(value)


def describe_difference(expected: Observation, actual: Observation, tolerance: float) -> str | None:
    """`tolerance` is relative to 1 plus the largest magnitude in the expected value."""
    if expected.label != actual.label:
        return f"expected {expected.label}, got {actual.label}"
    difference = _compare_values(expected.value, actual.value, tolerance)
    return difference and f"{expected.label}: {difference}"


def _compare_values(expected: object, actual: object, tolerance: float) -> str | None:
    if type(expected) is not type(actual):
        return f"type {type(expected).__name__} became {type(actual).__name__}"
    if isinstance(expected, torch.Tensor) and isinstance(actual, torch.Tensor):
        return _compare_tensors(expected, actual, tolerance)
    if all(isinstance(v, str) and _DECIMAL.fullmatch(v) for v in (expected, actual)):
        expected, actual = float(str(expected)), float(str(actual))  # a formatted float
    if isinstance(expected, float) and isinstance(actual, float):
        is_equal = math.isclose(expected, actual, rel_tol=tolerance, abs_tol=tolerance)
    else:
        is_equal = expected == actual
    return None if is_equal else f"{expected!r:.60} became {actual!r:.60}"


def _compare_tensors(expected: torch.Tensor, actual: torch.Tensor, tolerance: float) -> str | None:
    if expected.dtype != actual.dtype:
        return f"dtype {expected.dtype} became {actual.dtype}"
    if expected.shape != actual.shape:
        return f"shape {tuple(expected.shape)} became {tuple(actual.shape)}"
    if torch.equal(expected, actual):
        return None
    if not expected.is_floating_point():
        return "values differ"
    expected, actual = expected.double(), actual.double()
    scale = 1 + expected.nan_to_num(0, 0, 0).abs().max()
    error = torch.where(expected == actual, 0, expected - actual).abs().max()
    return None if error <= tolerance * scale else f"values differ by {error:.3g}"
