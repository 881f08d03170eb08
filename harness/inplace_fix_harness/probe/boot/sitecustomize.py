"""Start the probe in each Python process of a run, then the environment's own sitecustomize."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys

_BOOT_DIRECTORY = os.path.dirname(os.path.abspath(__file__))
_PACKAGE_NAME = "_inplace_fix_probe"


def _load_module(spec: "importlib.machinery.ModuleSpec | None") -> None:
    if spec and spec.loader:
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


def _start_probe() -> None:
    path = os.path.join(os.path.dirname(_BOOT_DIRECTORY), "__init__.py")
    try:
        _load_module(importlib.util.spec_from_file_location(_PACKAGE_NAME, path))
        importlib.import_module(_PACKAGE_NAME + ".startup").start_probe()
    except Exception as error:
        # Python would continue after an error here, with the user's files unprotected.
        print(f"inplace-fix cannot observe {sys.executable}: {error!r}", file=sys.stderr)
        os._exit(2)


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _BOOT_DIRECTORY]
if "INPLACE_FIX_RUN" in os.environ:
    _start_probe()
_load_module(importlib.machinery.PathFinder.find_spec("sitecustomize"))
