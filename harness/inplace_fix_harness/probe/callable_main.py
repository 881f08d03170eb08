"""The program that `verify FILE:CALLABLE` runs: build the callable and its inputs, and run it."""

import ast
import importlib
import json
import os
import runpy
import sys
from types import SimpleNamespace
from typing import Any

import torch

from . import session
from .callable_execution import ExecutionPlan, execute_callable


def _load_source_file(path: str) -> Any:
    """A file in a package is imported as part of it, so that its relative imports work."""
    directory, name = os.path.split(os.path.abspath(path))
    parts = [] if name == "__init__.py" else [os.path.splitext(name)[0]]
    while os.path.exists(os.path.join(directory, "__init__.py")):
        directory, package = os.path.split(directory)
        parts.insert(0, package)
    sys.path[:0] = [directory, os.getcwd()]
    if len(parts) == 1 and name != "__init__.py":  # its name may be that of a loaded module
        return SimpleNamespace(**runpy.run_path(os.path.abspath(path), run_name="_verified"))
    return importlib.import_module(".".join(parts))


def _create_input(shape: list[int], dtype_name: str, high: int) -> torch.Tensor:
    dtype = getattr(torch, dtype_name)
    if dtype.is_floating_point or dtype.is_complex:
        return torch.randn(shape, dtype=dtype)
    return torch.randint(2 if dtype == torch.bool else high, shape).to(dtype)


def main() -> None:
    request = json.loads(sys.argv[1])
    assert session.current_session is not None
    settings = session.current_session.probe.settings
    target = _load_source_file(request["path"])
    for name in request["name"].split("."):
        target = getattr(target, name)
    args = [ast.literal_eval(text) for text in request["args"]]
    kwargs = {name: ast.literal_eval(text) for name, text in request["kwargs"]}
    torch.manual_seed(settings.seed)
    inputs = [_create_input(*spec) for spec in request["inputs"]]
    if isinstance(target, type) or request["factory"]:
        target, args, kwargs = target(*args, **kwargs), [], {}
    plan = ExecutionPlan(
        request["devices"], request["autocast"], settings.seed, settings.perturb_rounding
    )
    execute_callable(target, ((*inputs, *args), kwargs), plan, session.current_session.recorder)
