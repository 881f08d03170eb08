"""Runs sample calls and summarizes what they save, alias and write as one case of the table."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy
import torch
from torch import Tensor

from inplace_fix_analysis.ops import BIAS, OUT, WEIGHT, Alias, DType, Key, Shape
from tools.op_table.calls import (
    Function,
    RejectedCallError,
    SampleCall,
    clone_arguments,
    flatten_tensors,
    get_tensor_arguments,
    invoke_sample,
    iterate_tensors,
    map_tensors,
    to_column_major,
)
from tools.op_table.dtypes import infer_dtype_rules
from tools.op_table.signatures import MergedSignature

Case = dict[str, Any]

MAX_BACKWARD_SAMPLES = 4


@dataclass(frozen=True)
class SampleRun:
    """One call that torch accepted."""

    sample: SampleCall
    arguments: SampleCall
    """The copies of the sample's arguments that the op received."""
    result: Any
    written: Key | None

    @property
    def outputs(self) -> list[Tensor]:
        return flatten_tensors(self.result)


def run_sample(function: Function, sample: SampleCall) -> SampleRun:
    arguments = clone_arguments(sample)
    tensors = get_tensor_arguments(arguments)
    before = {key: _get_versions(group) for key, group in tensors.items()}
    result = invoke_sample(function, arguments)
    written = next(
        (key for key, group in tensors.items() if _get_versions(group) != before[key]), None
    )
    return SampleRun(sample, arguments, result, written)


def is_ordinary(sample: SampleCall) -> bool:
    """Ops have unrepresentative fast paths for empty and single-element dimensions."""
    first = next(iterate_tensors(sample), None)
    if first is None:
        return True
    return min(first.shape, default=0) > 1 and all(
        tensor.numel() for tensor in iterate_tensors(sample)
    )


def describe_case(
    function: Function, signature: MergedSignature, runs: Sequence[SampleRun]
) -> Case:
    """Return the table case for `runs`, which share one call pattern."""
    ordinary_runs = [run for run in runs if is_ordinary(run.sample)] or list(runs)
    first = ordinary_runs[0]
    is_sequence = isinstance(first.result, list | tuple) and bool(first.outputs)
    fields = getattr(type(first.result), "__match_args__", ()) if is_sequence else ()
    lengths = {len(run.outputs) for run in runs}
    takes_list = isinstance(first.sample.get(0), list)
    has_variable_length = signature.returns_list or takes_list or len(lengths) > 1
    variadic = is_sequence and not fields and has_variable_length
    count = 1 if variadic else len(first.outputs)

    saves: dict[str, list[dict[str, bool]]] = {}
    differentiable: set[int] = set()
    saved_outputs: set[int] = set()
    for run in ordinary_runs[:MAX_BACKWARD_SAMPLES]:
        for key, backward in _probe_each_argument(function, run):
            saved = {
                signature.get_slot(name): is_complete
                for name, is_complete in backward.saved.items()
            }
            saves.setdefault(signature.get_slot(key), []).append(saved)
            differentiable |= backward.differentiable
            saved_outputs |= backward.saved_outputs

    dtypes, integer_dtype = infer_dtype_rules(function, signature, first.sample)
    if len(dtypes) < count:
        dtypes = [DType.OTHER] * count
    alias = _infer_alias(function, ordinary_runs, variadic, bool(differentiable))
    shape = _infer_shape(function, runs, first)
    case = {
        "saves": {slot: _format_saves(saves[slot]) for slot in sorted(saves)},
        "outputs": " ".join(
            ("" if index in differentiable else "!") + dtypes[index].value for index in range(count)
        ),
        "integer_dtype": integer_dtype and integer_dtype.value,
        "variadic": variadic,
        "saved_outputs": sorted({0 if variadic else index for index in saved_outputs}),
        "fields": " ".join(fields),
        "alias": alias is not Alias.NONE and alias.value,
        "shape": shape is not Shape.OTHER and shape.value,
        "writes": first.written is not None and signature.get_slot(first.written),
        "random": _draws_random_numbers(function, first.sample),
    }
    return {name: value for name, value in case.items() if value}


def _get_versions(tensors: list[Tensor]) -> list[int]:
    return [tensor._version for tensor in tensors]


def _get_storage_id(tensor: Tensor) -> int:
    if tensor.layout is not torch.strided:
        return id(tensor)
    return int(tensor.untyped_storage()._cdata)


def _draws_random_numbers(function: Function, sample: SampleCall) -> bool:
    before = torch.get_rng_state()
    with suppress(RejectedCallError):
        invoke_sample(function, clone_arguments(sample))
    return not torch.equal(before, torch.get_rng_state())


@dataclass(frozen=True)
class _BackwardProbe:
    saved: dict[Key, bool]
    """The arguments that backward read; False for a list of which it read only a part."""
    saved_outputs: set[int]
    differentiable: set[int]


def _probe_each_argument(
    function: Function, forward: SampleRun
) -> Iterator[tuple[Key, _BackwardProbe]]:
    """Run backward once per argument, with only that argument requiring grad."""
    for key, tensors in get_tensor_arguments(forward.sample).items():
        # An optimizer writes all of a layer's weights at once, and an LSTM's two states come from
        # one operation, so each of these counts as one.
        is_separate = len(tensors) > 1 and WEIGHT not in forward.sample
        for chosen in (tensors[:1], tensors[-1:]) if is_separate else (tensors,):
            if all(tensor.is_floating_point() or tensor.is_complex() for tensor in chosen):
                with suppress(RejectedCallError):
                    yield key, _probe_backward(function, forward, key, chosen)


def _probe_backward(
    function: Function, forward: SampleRun, key: Key, chosen: list[Tensor]
) -> _BackwardProbe:
    def prepare_tensor(tensor: Tensor) -> Tensor:
        # The clone is not a leaf, so that it may be written to.
        return tensor.detach().requires_grad_(any(tensor is item for item in chosen)).clone()

    arguments = clone_arguments(forward.sample) | map_tensors(
        {key: forward.sample[key]}, prepare_tensor
    )
    packed: list[Tensor] = []
    unpacked: list[Tensor] = []

    def pack_saved(tensor: Tensor) -> Tensor:
        packed.append(tensor.detach())
        return packed[-1]

    def unpack_saved(tensor: Tensor) -> Tensor:
        unpacked.append(tensor)
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack_saved, unpack_saved):
        outputs = flatten_tensors(invoke_sample(function, arguments))
    tensors = get_tensor_arguments(arguments)
    if forward.written in (0, "input"):
        outputs = tensors.pop(forward.written)
    roots = [output for output in outputs if output.requires_grad]
    if not roots:
        raise RejectedCallError
    try:
        # Only what backward unpacks can raise the error; a composite op may save more.
        torch.autograd.backward(roots, [torch.ones_like(root) for root in roots])
    except RuntimeError:
        unpacked = packed

    needed = {_get_storage_id(tensor) for tensor in unpacked}
    saved: dict[Key, bool] = {}
    for name, group in tensors.items():
        hits = [_get_storage_id(tensor) in needed for tensor in group]
        if any(hits):
            saved[name] = all(hits) or name in (WEIGHT, BIAS)
    needed -= {_get_storage_id(tensor) for group in tensors.values() for tensor in group}
    saved_outputs = {index for index, item in enumerate(outputs) if _get_storage_id(item) in needed}
    if saved_outputs:
        saved[OUT] = True
    differentiable = {index for index, item in enumerate(outputs) if item.requires_grad}
    return _BackwardProbe(saved, saved_outputs, differentiable)


def _format_saves(observed: list[dict[str, bool]]) -> str:
    slots = sorted({slot for saved in observed for slot in saved})
    return " ".join(
        slot if all(saved.get(slot) for saved in observed) else f"{slot}?" for slot in slots
    )


def _shares_memory(run: SampleRun) -> bool:
    sources = {_get_storage_id(tensor) for tensor in flatten_tensors(run.arguments.get(0))}
    return any(_get_storage_id(output) in sources for output in run.outputs)


def _infer_alias(
    function: Function, ordinary_runs: list[SampleRun], variadic: bool, differentiable: bool
) -> Alias:
    if not any(map(_shares_memory, ordinary_runs)):
        return Alias.NONE
    if ordinary_runs[0].written is not None:
        return Alias.VIEW
    if variadic:
        return Alias.SPLIT if _forbids_writes(function, ordinary_runs[0].sample) else Alias.VIEWS

    runs = list(ordinary_runs)
    for run in ordinary_runs:
        with suppress(RejectedCallError):
            runs.append(run_sample(function, map_tensors(run.sample, to_column_major)))
    shared = [run for run in runs if _shares_memory(run)]
    if len(shared) < len(runs):
        is_self = all(run.result is run.arguments[0] for run in shared)
        return Alias.SELF_OR_COPY if is_self else Alias.VIEW_OR_COPY
    pairs = [(flatten_tensors(run.arguments[0])[0], run.outputs[0]) for run in ordinary_runs]
    if not differentiable and pairs[0][0].is_floating_point():
        return Alias.DETACH
    if any(0 in view.stride() and view.numel() > base.numel() for base, view in pairs):
        return Alias.EXPAND
    reorders = all(
        sorted(view.shape) == sorted(base.shape) and view.dtype == base.dtype
        for base, view in pairs
    )
    if reorders and not all(view.is_contiguous() for _, view in pairs):
        return Alias.PERMUTE
    return Alias.VIEW


def _forbids_writes(function: Function, sample: SampleCall) -> bool:
    arguments = map_tensors(
        sample, lambda tensor: tensor.detach().requires_grad_(tensor.is_floating_point()).clone()
    )
    try:
        invoke_sample(function, arguments)[0].zero_()
    except RuntimeError as error:
        return "multiple views" in str(error)
    return False


def _infer_shape(function: Function, runs: Sequence[SampleRun], ordinary_run: SampleRun) -> Shape:
    first = next(iterate_tensors(ordinary_run.sample), None)
    if first is None or not ordinary_run.outputs:
        return Shape.OTHER
    runs = list(runs)
    if first.dim() and first.numel():
        # A first operand that has to broadcast distinguishes SAME from BROADCAST, and an extra
        # dimension exposes ops that keep the shape only of the square samples.
        for variant in (first[..., :1], torch.stack([first] * 7)):
            with suppress(RejectedCallError):
                runs.append(
                    run_sample(function, _replace_tensor(ordinary_run.sample, first, variant))
                )
    shapes = [
        ([tensor.shape for tensor in iterate_tensors(run.sample)], output.shape)
        for run in runs
        for output in run.outputs
    ]
    if all(input_shapes[0] == result for input_shapes, result in shapes):
        return Shape.SAME
    with suppress(ValueError):
        if all(numpy.broadcast_shapes(*input_shapes) == result for input_shapes, result in shapes):
            return Shape.BROADCAST
    return Shape.OTHER


def _replace_tensor(sample: SampleCall, old: Tensor, new: Tensor) -> SampleCall:
    return map_tensors(sample, lambda tensor: new if tensor is old else tensor)
