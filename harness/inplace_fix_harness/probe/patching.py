"""Replace attributes reversibly, and run callbacks when a module has been imported."""

import functools
import importlib.util
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Function = Callable[..., Any]
_MISSING = object()


class Patches(ExitStack):
    """Closing it reverts every patch. In a command's process it is never closed."""

    def __init__(self) -> None:
        super().__init__()
        self._originals: list[tuple[object, str, object]] = []

    def set_attribute(self, owner: object, name: str, value: object) -> None:
        original = vars(owner).get(name, _MISSING)
        self._originals.append((owner, name, original))
        self.callback(_restore_attribute, owner, name, original)
        setattr(owner, name, value)

    @contextmanager
    def suspend_patches(self) -> Iterator[None]:
        """Inside the block, every attribute has its original value."""
        with ExitStack() as stack:
            for owner, name, original in reversed(self._originals):
                stack.callback(_restore_attribute, owner, name, vars(owner).get(name, _MISSING))
                _restore_attribute(owner, name, original)
            yield

    def wrap_function(self, owner: object, name: str, around: Function) -> None:
        """Calls of `owner.name(...)` become `around(original, ...)`."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return around(original, *args, **kwargs)

        self.set_attribute(owner, name, wrapper)


def _restore_attribute(owner: object, name: str, value: object) -> None:
    if value is not _MISSING:
        setattr(owner, name, value)
    elif name in vars(owner):
        delattr(owner, name)


class ImportHooks:
    """A `sys.meta_path` finder that delegates to the other finders and wraps their loader."""

    def __init__(self, patches: Patches) -> None:
        self._actions: dict[str, list[Callable[[ModuleType], None]]] = defaultdict(list)
        self._pending_names: set[str] = set()
        sys.meta_path.insert(0, self)
        patches.callback(sys.meta_path.remove, self)

    def call_after_import(self, name: str, action: Callable[[ModuleType], None]) -> None:
        if name in sys.modules:
            action(sys.modules[name])
        else:
            self._actions[name].append(action)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._actions or name in self._pending_names:
            return None
        self._pending_names.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._pending_names.discard(name)
        if spec is None or spec.loader is None or isinstance(spec.loader, type):
            return spec

        def execute_module(original: Function, module: ModuleType) -> None:
            original(module)
            for action in self._actions.pop(module.__name__, ()):
                action(module)

        Patches().wrap_function(spec.loader, "exec_module", execute_module)
        return spec
