"""Runs a program in this process and records what it exposes."""

import itertools
import re
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import torch

from tools.fuzz.observations import (
    Observation,
    describe_difference,
    snapshot_state,
    snapshot_value,
)
from tools.fuzz.program import Program
lazy from tools.fuzz.notebook_shell import NotebookShell

TOLERANCE = 1e-5
# A gradient whose terms cancel, as that of a bias before batch norm does, is all rounding error.
GRADIENT_TOLERANCE = 1e-4
# In-place and out-of-place backward formulas round at different steps, which shows in 16 bits.
LOW_PRECISION_GRADIENT_TOLERANCE = 2e-2
_LOW_PRECISION = re.compile(r"half|float16|autocast")
_INPLACE_ERROR = re.compile(
    r"inplace operation|modified inplace|in-place operation"
    r"|more than one element of the written-to tensor|functions with out=\.\.\. arguments"
)


@dataclass(frozen=True)
class Execution:
    observations: tuple[Observation, ...]  # up to the exception, if there is one
    exception: str | None
    forward_count: int  # how many observations precede backward's first read of a saved tensor
    is_low_precision: bool

    @property
    def raised_inplace_error(self) -> bool:
        return bool(_INPLACE_ERROR.search(self.exception or ""))


def run_program(
    program: Program, configuration: Mapping[str, object] | None = None, *, clone_saved: bool
) -> Execution:
    """Run `program`. With `clone_saved`, backward reads a copy of each saved tensor."""
    observations: list[Observation] = []
    print_counter = itertools.count(1)
    forward_count, exception = sys.maxsize, None

    def record_print(*values: object, **options: object) -> None:
        # What a `finally` prints after a forbidden write has no counterpart in a fixed program.
        if not _INPLACE_ERROR.search(str(sys.exception())):
            observations.extend(snapshot_value(f"print {next(print_counter)}", values))

    def unpack_saved(tensor: torch.Tensor) -> torch.Tensor:
        nonlocal forward_count
        forward_count = min(forward_count, len(observations))
        return tensor

    namespace = {"__name__": "__main__", "print": record_print, **(configuration or {})}
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach().clone(), unpack_saved)
    with _isolate_global_state(), hooks if clone_saved else nullcontext():
        try:
            if program.is_notebook:
                NotebookShell(namespace, record_print).run_cells(program.cells)
            else:
                exec(program.source, namespace)
            exec(program.driver, namespace)
        except Exception as error:
            exception = f"{type(error).__name__}: {error}".partition("\n")[0]
            # Releasing the traceback can run a `__del__` that prints.
            recorded = tuple(observations)
        else:
            forward_count = min(forward_count, len(observations))
            observations.extend(snapshot_state(namespace))
            observations.extend(snapshot_value("next random draw", torch.randint(2**31, ())))
            recorded = tuple(observations)
    is_low_precision = bool(_LOW_PRECISION.search(program.source))
    return Execution(recorded, exception, forward_count, is_low_precision)


def compare_executions(expected: Execution, actual: Execution) -> str | None:
    """Describe the first difference. If `expected` raised, compare only as far as it got."""
    pairs = zip(expected.observations, actual.observations, strict=False)
    for index, (expected_item, actual_item) in enumerate(pairs):
        tolerance = TOLERANCE
        if index >= expected.forward_count:
            tolerance = (
                LOW_PRECISION_GRADIENT_TOLERANCE
                if expected.is_low_precision
                else GRADIENT_TOLERANCE
            )
        if difference := describe_difference(expected_item, actual_item, tolerance):
            return difference
    expected_count, actual_count = len(expected.observations), len(actual.observations)
    if expected.exception and actual_count >= expected_count:
        return None
    if actual.exception:
        return f"raises {actual.exception}"
    if actual_count != expected_count:
        return f"{expected_count} observations became {actual_count}"
    return None


@contextmanager
def _isolate_global_state() -> Iterator[None]:
    default_dtype, generator_state = torch.get_default_dtype(), torch.get_rng_state()
    torch.default_generator.manual_seed(0)
    try:
        with warnings.catch_warnings(action="ignore"), torch.enable_grad():
            yield
    finally:
        torch.set_default_dtype(default_dtype)
        torch.set_rng_state(generator_state)
