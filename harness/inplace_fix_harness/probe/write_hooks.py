"""Wrap torch's in-place methods and functions, to notify listeners of each write."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

import torch

from .autograd_utils import is_in_backward
from .call_sites import get_current_chain, is_framework_file, iterate_frames
from .patching import Function, Patches
from .protocol import CallSite, ObservedWrite
from .torch_errors import TorchErrorKind, is_forbidden_write_error

WriteListener = Callable[[str, torch.Tensor, tuple[Any, ...]], None]  # method, tensor, arguments
# Receives the method, the rejected call and its error. It raises, or returns the call's result.
ErrorListener = Callable[[str, "WriteCall", RuntimeError], Any]

_CONSTRUCTION_ATTRIBUTE = "_inplace_fix_built"  # pickled with the module, so its format is fixed
_CONFIG_KEY_ATTRIBUTE = "_inplace_fix_config_key"
_INPLACE_OPERATORS = (
    "setitem iadd isub imul itruediv ifloordiv imod ipow iand ior ixor ilshift irshift"
)
_ALLOCATING_MODULES = ("activation", "batchnorm", "conv", "normalization")
_construction_counts: Counter[tuple[str, str]] = Counter()  # by class name and configuration key
_METADATA_METHODS = {"requires_grad_", "share_memory_", "rename_"}


class WriteCall(NamedTuple):
    function: Function
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def is_inplace_name(name: str) -> bool:
    if name.startswith("__"):
        return name.strip("_") in _INPLACE_OPERATORS.split()
    if name.startswith("_"):
        return name.startswith(("_foreach_", "_fused_")) and name.endswith("_")
    return name.endswith("_") and name not in _METADATA_METHODS


def is_noop_write(operation: str, arguments: tuple[Any, ...]) -> bool:
    """Dropout changes neither the tensor nor its version if its rate is 0 or it is not training."""
    return operation.endswith("dropout_") and not all(arguments)


def install_write_hooks(
    patches: Patches,
    listeners: Sequence[WriteListener],
    on_error: ErrorListener | None = None,
    is_enabled: Callable[[], bool] | None = None,
) -> None:
    """Wrapping only in-place functions is much faster than a TorchFunctionMode."""

    def create_wrapper(name: str, original: Function) -> Function:
        @wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if is_enabled is None or is_enabled():
                for tensor in _get_written_tensors(args):
                    for listener in listeners:
                        listener(name, tensor, args[1:])
            try:
                return original(*args, **kwargs)
            except RuntimeError as error:
                if on_error is None or not _is_rejection(str(error), args):
                    raise
                return on_error(name, WriteCall(original, args, kwargs), error)

        return wrapper

    for name in filter(is_inplace_name, dir(torch.Tensor)):
        patches.set_attribute(torch.Tensor, name, create_wrapper(name, getattr(torch.Tensor, name)))
    scriptable = torch.jit._builtins._get_builtin_table()  # type: ignore[no-untyped-call]
    for owner, name in list(_iterate_inplace_functions()):
        function = create_wrapper(name, getattr(owner, name))
        patches.set_attribute(owner, name, function)
        scriptable[id(function)] = f"aten::{name}"
        patches.callback(scriptable.pop, id(function))


def _is_rejection(message: str, arguments: tuple[Any, ...]) -> bool:
    if TorchErrorKind.RESULT_MISMATCH.matches(message):  # vmap's wording for some operators
        is_batched = torch._C._functorch.is_batchedtensor
        target, *sources = (isinstance(a, torch.Tensor) and is_batched(a) for a in arguments)
        return not target and any(sources)
    return is_forbidden_write_error(message)


def _get_written_tensors(arguments: tuple[Any, ...]) -> Sequence[torch.Tensor]:
    first = arguments[0] if arguments else None
    if isinstance(first, torch.Tensor):
        return (first,)
    parts = first if isinstance(first, list | tuple) else ()
    return [part for part in parts if isinstance(part, torch.Tensor)]


def _iterate_inplace_functions() -> Iterator[tuple[object, str]]:
    """These include the functions that `inplace=True`, optimizers and `max_norm` call."""
    for owner in (torch, torch._C._nn):
        names = (name for name in vars(owner) if is_inplace_name(name) and name[:2] != "__")
        yield from ((owner, name) for name in names if type(getattr(owner, name)) is type(len))
    dropouts = (name for name in dir(torch._C._VariableFunctions) if name.endswith("dropout_"))
    yield from ((torch._VF, name) for name in dropouts)


def record_module_constructions(patches: Patches) -> None:
    """A module that writes in place is fixed at its constructor call, so record that call."""

    def initialize_module(
        original: Function, module: torch.nn.Module, /, *args: Any, **kwargs: Any
    ) -> None:
        original(module, *args, **kwargs)
        if not {"inplace", "max_norm"}.isdisjoint(getattr(module, "__constants__", ())):
            key = _find_config_key()
            _construction_counts[type(module).__name__, key] += 1
            # On the module, so that copies have it; plain tuples, so that it unpickles anywhere.
            vars(module)[_CONSTRUCTION_ATTRIBUTE] = tuple(map(tuple, get_current_chain()))
            vars(module)[_CONFIG_KEY_ATTRIBUTE] = key

    def restore_module(original: Function, module: torch.nn.Module, state: Any) -> None:
        original(module, state)
        if _CONSTRUCTION_ATTRIBUTE in vars(module):  # a copy is another layer of the same flag
            key = getattr(module, _CONFIG_KEY_ATTRIBUTE, "")
            _construction_counts[type(module).__name__, key] += 1

    patches.wrap_function(torch.nn.Module, "__init__", initialize_module)
    patches.wrap_function(torch.nn.Module, "__setstate__", restore_module)


def _find_config_key() -> str:
    frames = iterate_frames(sys._getframe())
    hydra_frames = (f for f in frames if str(f.f_globals.get("__name__")).startswith("hydra."))
    return str(next(filter(None, (f.f_locals.get("full_key") for f in hydra_frames)), ""))


def describe_write(operation: str) -> ObservedWrite:
    """Describe the current write. The enclosing torch frames identify its module or optimizer."""
    write = ObservedWrite(operation, get_current_chain(), is_in_backward=is_in_backward())
    frames = takewhile(
        lambda f: is_framework_file(f.f_code.co_filename), iterate_frames(sys._getframe(1))
    )
    owners = [f.f_locals.get("self") for f in frames if f.f_code.co_name in ("forward", "step")]
    for owner, parent in pairwise([*owners, None]):
        name = type(owner).__name__
        if isinstance(owner, torch.optim.Optimizer):
            return write._replace(operation="step", is_optimizer_step=True)
        if construction := getattr(owner, _CONSTRUCTION_ATTRIBUTE, None):
            calls = tuple(CallSite(*call) for call in construction)
            key = getattr(owner, _CONFIG_KEY_ATTRIBUTE, "")
            is_private = _construction_counts[name, key] == 1 and _follows_allocation(owner, parent)
            return write._replace(
                operation=name,
                construction_calls=calls,
                config_key=key,
                has_private_input=is_private,
            )
    is_layer = owners and type(owners[0]).__module__ == "torch.nn.modules.batchnorm"
    return write._replace(operation=type(owners[0]).__name__) if is_layer else write


def _follows_allocation(layer: object, parent: object) -> bool:
    """Whether `layer` gets a new tensor from its predecessor in a `Sequential`, and only there."""
    layers = list(parent) if type(parent) is torch.nn.Sequential else []
    if layers.count(layer) != 1 or layers[0] is layer:  # type: ignore[arg-type]
        return False
    previous = layers[layers.index(layer) - 1]  # type: ignore[arg-type]
    is_allocating = (
        type(previous).__module__.removeprefix("torch.nn.modules.") in _ALLOCATING_MODULES
    )
    is_allocating |= type(previous) is torch.nn.Linear
    return is_allocating and not getattr(previous, "inplace", False) and not previous._forward_hooks
