"""Detect changed statements that ran but had no effect on the compared values."""

import threading
from functools import partial
from typing import Any

import torch
from torch.nn import Module

from .autograd_utils import disable_torch_hooks
from .call_sites import get_current_location, iterate_user_locations
from .patching import Function, Patches
from .process_state import Probe
from .protocol import CoverageCheck
from .tensor_utils import is_concrete, iterate_tensors

EMPTY_MASK = "its mask never selected an element"
NEVER_CALLED = "the layer built here was never called"
EMPTY_GRADIENT = "only zero or NaN gradients passed through it"

_MASKED_WRITE_METHODS = {"__setitem__", "masked_fill_", "masked_scatter_", "index_put_"}
_STATEMENTS_ATTRIBUTE = "_inplace_fix_built_at"

StatementKey = tuple[str, int]


class CoverageTracker:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._statements = {
            (path, line): (path, first)
            for path, first, last in probe.settings.changed_statements
            for line in range(first, last + 1)
        }
        self._thread = threading.local()

    def install(self, patches: Patches) -> None:
        patches.wrap_function(Module, "__init__", self._initialize_module)
        patches.wrap_function(Module, "_call_impl", self._call_module)
        self._probe.statement_listeners.append(self._on_statement)

    def _report_check(self, statement: StatementKey, failure_reason: str, passed: bool) -> None:
        self._probe.emit_once(CoverageCheck(*statement, failure_reason, passed))

    def _has_passed(self, statement: StatementKey, failure_reason: str) -> bool:
        return self._probe.has_emitted(CoverageCheck(*statement, failure_reason, True))

    def on_write(self, method: str, tensor: torch.Tensor, arguments: tuple[Any, ...]) -> None:
        if method not in _MASKED_WRITE_METHODS or not arguments:
            return
        masks = [mask for _, mask in iterate_tensors(arguments[0]) if mask.dtype == torch.bool]
        location = get_current_location() if masks and all(map(is_concrete, masks)) else None
        # Check every statement: `run` does not yet know which ones will change.
        statement = location and self._statements.get(location[:2], location[:2])
        if statement and not self._has_passed(statement, EMPTY_MASK):
            self._report_check(statement, EMPTY_MASK, all(bool(mask.any()) for mask in masks))

    def _initialize_module(
        self, original: Function, module: Module, /, *args: Any, **kwargs: Any
    ) -> None:
        original(module, *args, **kwargs)
        if "inplace" in getattr(module, "__constants__", ()):
            candidates = (self._statements.get(caller[:2]) for caller in iterate_user_locations())
            if statements := tuple(filter(None, candidates)):
                vars(module)[_STATEMENTS_ATTRIBUTE] = statements  # copies of the module keep it
            for statement in statements:
                self._report_check(statement, NEVER_CALLED, False)

    def _on_statement(self, path: str, line: int) -> None:
        running = getattr(self._thread, "running", None)
        if running is not None:
            running.add((path, line))

    def _call_module(self, original: Function, module: Module, /, *args: Any, **kwargs: Any) -> Any:
        outer = getattr(self._thread, "running", None)
        self._thread.running = running = set(vars(module).get(_STATEMENTS_ATTRIBUTE, ()))
        for statement in running:
            self._report_check(statement, NEVER_CALLED, True)
        try:
            result = original(module, *args, **kwargs)
        finally:
            self._thread.running = outer
        if unchecked := [s for s in running if not self._has_passed(s, EMPTY_GRADIENT)]:
            for _, tensor in iterate_tensors(result):
                if tensor.grad_fn is not None and is_concrete(tensor):
                    tensor.grad_fn.register_prehook(partial(self._check_gradients, unchecked))
        return result

    def _check_gradients(self, statements: list[StatementKey], gradients: Any) -> None:
        with disable_torch_hooks():
            strided = [g for g in gradients if g is not None and g.layout == torch.strided]
            if not strided or not all(map(is_concrete, strided)):
                return
            is_informative = any(bool((g.isfinite() & (g != 0)).any()) for g in strided)
        for statement in statements:
            self._report_check(statement, EMPTY_GRADIENT, is_informative)
