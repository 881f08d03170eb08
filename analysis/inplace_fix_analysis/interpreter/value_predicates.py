"""Predicates on one abstract value that do not depend on the current path."""

from typing import TypeGuard

from inplace_fix_analysis.domain.values import (
    ABSENT,
    NO_VALUE,
    AbstractValue,
    GuardedUnion,
    Instance,
    Scalar,
    TensorValue,
)


def is_none(value: AbstractValue) -> bool:
    return isinstance(value, Scalar) and value.exact and value.value is None


def has_constant(value: AbstractValue) -> bool:
    """Return whether `value` is a Scalar with a Python value, exact or an example."""
    return isinstance(value, Scalar) and value.value is not NO_VALUE


def is_proven_tensor(value: AbstractValue) -> bool:
    """Unlike `is_known_tensor`, this is false for a union."""
    return isinstance(value, TensorValue) and value.storage.is_known_tensor


def is_module_instance(value: AbstractValue) -> TypeGuard[Instance]:
    return isinstance(value, Instance) and value.is_module


def may_be_absent(value: AbstractValue) -> bool:
    return isinstance(value, GuardedUnion) and any(option is ABSENT for _, option in value.options)


def is_setting(value: AbstractValue) -> bool:
    """Whether the user sets `value`, on the command line or in a configuration file."""
    return isinstance(value, Scalar) and value.facts is not None and value.facts.is_setting
