"""Builds the entries for torch's functions and tensor methods."""

import inspect
from collections.abc import Iterator
from functools import cache
from typing import Any

import einops
import numpy
import torch
from torch import Tensor

from inplace_fix_analysis.ops import Key
from tools.op_table import overrides
from tools.op_table.calls import (
    Function,
    SampleCall,
    get_tensor_arguments,
    iterate_tensors,
    map_tensors,
)
from tools.op_table.out_of_place import describe_out_of_place
from tools.op_table.probe import is_ordinary
from tools.op_table.samples import get_handwritten_samples
from tools.op_table.signatures import MergedSignature, get_signature
from tools.op_table.switches import CaseCollector, find_switches, iterate_settings

_NAMESPACES = {
    "torch.Tensor": Tensor,
    "torch.nn.functional": torch.nn.functional,
    "torch.nn.init": torch.nn.init,
    "torch.linalg": torch.linalg,
    "torch.fft": torch.fft,
    "torch.special": torch.special,
}
_REFLECTED = ("__rsub__", "__rtruediv__", "__rpow__", "__rfloordiv__", "__rmod__", "__rmatmul__")
MAX_SAMPLES_PER_FORM = 6


def build_function_entries() -> dict[str, Any]:
    functions = dict(_iterate_public_functions())
    entries = {
        name: _build_entry(name, function, functions) for name, function in functions.items()
    }
    entries |= {name: entries[model] for name, model in overrides.EQUIVALENT_OPS.items()}
    return entries | {
        f"torch.foreach.{name}": _derive_foreach_entry(name, entries)
        for name in torch.foreach.__all__
    }


def _derive_foreach_entry(name: str, entries: dict[str, Any]) -> dict[str, Any]:
    """`torch.foreach.NAME` only forwards to `torch._foreach_NAME`, which has the ATen schemas."""
    entry = dict(entries[f"torch._foreach_{name}"])
    if "out_of_place" in entry:
        entry["out_of_place"] = entry["out_of_place"] | {
            "name": f"torch.foreach.{name.removesuffix('_')}"
        }
    return entry


def list_method_names() -> dict[str, Any]:
    others = (numpy.ndarray, str, list, dict, set, int, float, torch.nn.Module)
    return {
        "array": _list_public_routines(numpy.ndarray),
        "tensor_only": [
            name
            for name in _list_public_routines(Tensor)
            if not any(hasattr(other, name) for other in others)
        ],
    }


def _list_public_routines(namespace: object) -> list[str]:
    return [
        name
        for name in dir(namespace)
        if not name.startswith("_") and inspect.isroutine(getattr(namespace, name))
    ]


def _iterate_public_functions() -> Iterator[tuple[str, Function]]:
    for prefix, namespace in _NAMESPACES.items():
        for name in _list_public_routines(namespace):
            if name not in overrides.NOT_OPS:
                yield f"{prefix}.{name}", getattr(namespace, name)
    for name in _REFLECTED:
        yield f"torch.Tensor.{name}", getattr(Tensor, name)
    for name in sorted({*dir(torch._C._VariableFunctions), *torch.functional.__all__}):
        if hasattr(torch, name) and (not name.startswith("_") or name.startswith("_foreach_")):
            yield f"torch.{name}", getattr(torch, name)
    for name in overrides.PYTHON_OPS:
        yield f"torch.{name}", getattr(torch, name)
    for name in ("rearrange", "repeat", "reduce", "einsum"):
        yield f"einops.{name}", getattr(einops, name)


def _build_entry(name: str, function: Function, functions: dict[str, Function]) -> dict[str, Any]:
    torch.default_generator.manual_seed(0)
    signature = get_signature(function, is_method=name.startswith("torch.Tensor."))
    overrides.complete_signature(name, signature)
    switches = find_switches(name, signature.names)
    cases = CaseCollector(signature, switches, signature.defaults)
    samples = get_handwritten_samples(name)
    if samples is None:
        samples = _get_opinfo_samples(name)
    for sample in _add_variants(samples, signature):
        for settings in iterate_settings(switches):
            configured_sample = sample | {
                _get_argument_key(sample, signature, switch_name): value
                for switch_name, value in settings.items()
            }
            keys = {
                switch: _get_argument_key(configured_sample, signature, switch)
                for switch in switches
            }
            cases.add_sample(
                function,
                configured_sample,
                {
                    switch_name: configured_sample[k]
                    for switch_name, k in keys.items()
                    if k in configured_sample
                },
            )

    entry = {"parameters": signature.format_parameters(), **cases.build_entry()}
    if not entry["cases"]:
        entry |= overrides.create_unprobed_entry(name, signature)
    overrides.correct_cases(name, entry["cases"])
    variant_name = name.removesuffix("_")
    if (
        variant_name != name
        and variant_name in functions
        and name not in overrides.WITHOUT_OUT_OF_PLACE
    ):
        variant = describe_out_of_place(function, functions[variant_name], cases.get_samples())
        entry["out_of_place"] = variant and {"name": variant_name, **variant}
    return {field: value for field, value in entry.items() if value}


def _get_argument_key(sample: SampleCall, signature: MergedSignature, parameter: str) -> Key:
    """Return the position or keyword with which `sample` passes `parameter`, or would."""
    position = signature.positions.get(parameter)
    return position if position is not None and position in sample else parameter


def _add_variants(samples: list[SampleCall], signature: MergedSignature) -> list[SampleCall]:
    """Return `samples`, followed by variants for the overloads that they do not cover."""

    def get_pattern(sample: SampleCall) -> frozenset[str]:
        return frozenset(map(signature.get_slot, get_tensor_arguments(sample)))

    covered = {get_pattern(sample) for sample in samples if is_ordinary(sample)}
    variants = [variant for sample in samples for variant in _generate_variants(sample, signature)]
    return samples + [
        call for call in variants if get_pattern(call) and get_pattern(call) not in covered
    ]


def _generate_variants(sample: SampleCall, signature: MergedSignature) -> Iterator[SampleCall]:
    """Yield `sample` with one operand omitted, replaced by a number, or replaced by a tensor."""
    first = next(iterate_tensors(sample), None)
    for key, value in sample.items():
        if first is None or signature.get_slot(key) not in signature.operands:
            continue
        if isinstance(value, Tensor):
            if value.dtype == first.dtype and not (key == 0 and signature.is_method):
                yield sample | {key: 0.5 if value.is_floating_point() else 2}
            if (
                key != 0
                and signature.defaults.get(_get_parameter_name(key, signature), ...) is None
            ):
                yield sample | {key: None}
        elif type(value) is float:
            yield sample | {key: torch.tensor(value)}


def _get_parameter_name(key: Key, signature: MergedSignature) -> str:
    return next(
        (name for name, position in signature.positions.items() if position == key), str(key)
    )


@cache
def _load_opinfos() -> dict[str, list[Any]]:
    # Imported late, since the import freezes the flags in torch.backends.
    from torch.testing._internal.common_methods_invocations import op_db

    by_name: dict[str, list[Any]] = {}
    for info in op_db:
        for name in (info.name, *(alias.name for alias in info.aliases)):
            by_name.setdefault(name, []).append(info)
    return by_name


def _get_opinfo_samples(qualified: str) -> list[SampleCall]:
    name = qualified.removeprefix("torch.").removeprefix("Tensor.")
    base_name = name.removesuffix("_").removesuffix("_with_indices")
    for candidate in (name, base_name, f"nn.functional.{base_name}", base_name.rpartition(".")[2]):
        if candidate in _load_opinfos():
            return _load_samples(candidate)
    return []


@cache
def _load_samples(name: str) -> list[SampleCall]:
    return [sample for info in _load_opinfos()[name] for sample in _select_samples(info)]


def _select_samples(info: Any) -> list[SampleCall]:
    """Return evenly spaced samples of `info` for each call form, the ordinary ones first."""
    supported = info.supported_dtypes("cpu")
    dtype = next((d for d in (torch.float32, torch.int64, torch.complex64) if d in supported), None)
    if dtype is None:
        return []
    forms: dict[object, list[SampleCall]] = {}
    for opinfo_sample in info.sample_inputs("cpu", dtype):
        sample: SampleCall = dict(
            [*enumerate((opinfo_sample.input, *opinfo_sample.args)), *opinfo_sample.kwargs.items()]
        )
        if any(isinstance(value, torch.dtype) for value in opinfo_sample.args):
            continue
        for keyword in ("dtype", "device", "requires_grad"):
            sample.pop(keyword, None)
        if all(tensor.layout is torch.strided for tensor in iterate_tensors(sample)):
            operands = tuple(key for key, value in sample.items() if isinstance(value, Tensor))
            forms.setdefault((not is_ordinary(sample), operands), []).append(sample)
    return [
        map_tensors(sample, lambda tensor: tensor.detach().contiguous())
        for form in sorted(forms, key=str)
        for sample in forms[form][:: -(-len(forms[form]) // MAX_SAMPLES_PER_FORM)]
    ]
