"""The types with which the op table describes what a call saves, aliases and writes."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Final, NamedTuple

Key = int | str
"""An argument as the caller passed it: a position (self is 0 for methods) or a keyword."""

OUT: Final[Key] = "<out>"
"""The result; for an in-place op, the written tensor after the write."""
WEIGHT: Final[Key] = "<weight>"
"""A layer's weight-like parameters."""
BIAS: Final[Key] = "<bias>"
"""A layer's bias-like parameters."""


class Arg(Enum):
    """An argument that is not a known constant. Constants are passed as themselves."""

    TENSOR = "tensor"
    TENSORS = "tensors"  # a list or tuple of them
    NUMBER = "number"
    UNKNOWN = "unknown"  # any other non-tensor

    __hash__ = object.__hash__  # each op application hashes these, and Enum's method is slow


class Alias(Enum):
    """How the result shares memory with argument 0."""

    NONE = "none"
    VIEW = "view"  # also the argument itself, as in-place ops return it
    VIEW_OR_COPY = "view_or_copy"  # reshape, flatten
    SELF_OR_COPY = "self_or_copy"  # to, contiguous
    SPLIT = "split"  # chunk, unbind: several views that autograd forbids writing to
    VIEWS = "views"  # tensor_split, meshgrid: several plain views
    EXPAND = "expand"  # a view whose elements overlap
    PERMUTE = "permute"
    DETACH = "detach"


class DType(Enum):
    """The dtype of a result."""

    SAME = "same"  # as the first tensor argument
    PROMOTED = "promoted"
    FLOAT = "float"  # as the first if that is floating, else the default float
    BOOL = "bool"
    LONG = "long"
    OTHER = "other"


class Shape(Enum):
    """The shape of a result."""

    SAME = "same"  # as the first tensor argument
    BROADCAST = "broadcast"  # elementwise over all tensor arguments
    OTHER = "other"


class Saves(NamedTuple):
    """What backward needs. `always` holds in ordinary use: float32, contiguous, on the CPU."""

    always: tuple[Key, ...]
    sometimes: tuple[Key, ...]


class Device(Enum):
    """An accelerator. CUDA includes ROCm, as in PyTorch."""

    CUDA = "CUDA"
    MPS = "MPS"


class DeviceSave(NamedTuple):
    """`device` saves the argument `key` if any argument requires grad."""

    device: Device
    key: Key
    output_index: int | None = None  # which result, if `key` is OUT


class Output(NamedTuple):
    differentiable: bool
    dtype: DType


@dataclass(frozen=True)
class OpEffects:
    """The effects of one call."""

    saves: Mapping[Key, Saves]
    """For each argument that gradient flows through: what is saved when that one needs grad."""
    outputs: tuple[Output, ...]
    """Empty when the result is not a tensor."""
    variadic: bool = False
    """The result is a sequence of unknown length, each element like `outputs[0]`."""
    saved_outputs: tuple[int, ...] = ()
    """The indices of the results that OUT refers to."""
    device_saves: tuple[DeviceSave, ...] = ()
    """What accelerators save, whether or not the CPU does."""
    fields: tuple[str, ...] = ()
    alias: Alias = Alias.NONE
    shape: Shape = Shape.OTHER
    writes: Key | None = None
    """The argument whose version counter the call bumps."""
    random: bool = False
    private_copy: tuple[Key, ...] = ()
    """Arguments whose gradient would make the out-of-place variant save the target's old value."""
    integer_dtype: DType | None = None
    """Overrides SAME or PROMOTED when no tensor is floating: FLOAT for div, LONG for sum."""


@dataclass(frozen=True)
class OutOfPlaceVariant:
    """The out-of-place op that gives the same values from the same arguments."""

    name: str
    keeps_dtype: bool
    promotes: bool
    """A second tensor operand can widen the variant's dtype."""
    keeps_strides: bool
    lowered_by_autocast: bool
    """Autocast, on the CPU or on CUDA, can change the variant's dtype."""
