"""Builds the entries for the leaf classes of torch.nn and einops."""

import inspect
from collections.abc import Iterator
from typing import Any

import torch
from einops.layers.torch import Rearrange, Reduce
from torch import Tensor, nn

from inplace_fix_analysis.ops import BIAS, WEIGHT, Key
from tools.op_table.calls import SampleCall, call, flatten_tensors
from tools.op_table.layer_samples import get_layer_samples
from tools.op_table.signatures import get_python_signature
from tools.op_table.switches import CaseCollector, find_switches, iterate_settings

_NOT_LEAVES = """
    Module Container Sequential ModuleList ModuleDict ParameterList ParameterDict DataParallel
    RNNBase RNNCellBase
"""


def build_layer_entries() -> dict[str, Any]:
    return {name: _build_entry(name, layer) for name, layer in _iterate_leaf_classes()}


def _iterate_leaf_classes() -> Iterator[tuple[str, type[nn.Module]]]:
    for name, value in sorted(vars(nn).items()):
        is_layer = isinstance(value, type) and issubclass(value, nn.Module)
        if is_layer and name not in _NOT_LEAVES.split():
            yield f"torch.nn.{name}", value
    yield "einops.layers.torch.Rearrange", Rearrange
    yield "einops.layers.torch.Reduce", Reduce


def _get_constructor_parameters(layer: type[nn.Module]) -> list[inspect.Parameter]:
    recurrent = issubclass(layer, nn.RNNBase)  # these take *args and pass them on
    declared = inspect.signature((nn.RNNBase if recurrent else layer).__init__).parameters
    parameters = [
        parameter
        for parameter in declared.values()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ][2 if recurrent else 1 :]
    if layer is nn.RNN:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters.insert(3, inspect.Parameter("nonlinearity", kind, default="tanh"))
    return parameters


def _build_entry(name: str, layer: type[nn.Module]) -> dict[str, Any]:
    torch.default_generator.manual_seed(0)
    parameters = _get_constructor_parameters(layer)
    names = [parameter.name for parameter in parameters]
    defaults = {
        parameter.name: parameter.default
        for parameter in parameters
        if isinstance(parameter.default, bool | int | float | str | None)
    }
    switches = find_switches(name, [*names, "training"])
    signature = get_python_signature(layer.forward.__get__(layer))
    cases = CaseCollector(signature, switches, {**defaults, "training": True})
    required, inputs = get_layer_samples(layer.__name__)
    for settings in iterate_settings(switches):
        options = {**required, **settings}
        training = bool(options.pop("training"))
        try:
            module = layer(**options).train(training)
        except ValueError:  # a combination of options that the layer rejects
            continue
        for args in inputs:
            if isinstance(module, nn.modules.lazy.LazyModuleMixin):
                module(*args)
            forward = _FunctionalLayer(module)
            cases.add_sample(forward, call(*args) | forward.get_parameters(), settings)

    entry = {
        "constructor": " ".join(names),
        "defaults": defaults,
        "parameters": signature.format_parameters(),
        **cases.build_entry(),
    }
    if not entry["cases"]:
        raise LookupError(f"{name} accepts none of its samples; add one to layer_samples.py")
    return {field: value for field, value in entry.items() if value}


class _FunctionalLayer:
    """A layer as a function of its inputs, weights and biases."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._names: dict[Key, list[str]] = {}
        for name, _ in module.named_parameters():
            self._names.setdefault(BIAS if "bias" in name else WEIGHT, []).append(name)

    def get_parameters(self) -> SampleCall:
        return {
            key: [self._module.get_parameter(name).detach() for name in names]
            for key, names in self._names.items()
        }

    def __call__(self, *args: object, **groups: list[Tensor]) -> Any:
        state = {
            name: tensor
            for key, tensors in groups.items()
            for name, tensor in zip(self._names[key], tensors, strict=True)
        }
        dtype = flatten_tensors(args)[0].dtype
        for name, buffer in self._module.named_buffers():
            state[name] = buffer.to(dtype) if buffer.is_floating_point() else buffer
        return (
            torch.func.functional_call(self._module, state, args) if state else self._module(*args)
        )
