"""Callbacks for `sys.monitoring` events that coexist with a debugger or coverage tool."""

import sys
from collections.abc import Iterable, Mapping
from types import CodeType

from .patching import Function

_TOOL_IDS = (4, 3)  # those that Python reserves for no kind of tool


class EventMonitor:
    def __init__(self, callbacks: Mapping[int, Function]) -> None:
        self._callbacks = callbacks
        self._tool_id: int | None = None
        self._code_objects: list[CodeType] = []

    @property
    def is_active(self) -> bool:
        return self._tool_id is not None

    def start(self, code_objects: Iterable[CodeType] | None = None) -> None:
        """Monitor `code_objects`, or all code. It stays inactive if no tool id is free."""
        self.stop()
        self._tool_id = next((n for n in _TOOL_IDS if not sys.monitoring.get_tool(n)), None)
        if self._tool_id is None:
            return
        sys.monitoring.use_tool_id(self._tool_id, "inplace-fix")
        for event, callback in self._callbacks.items():
            sys.monitoring.register_callback(self._tool_id, event, callback)
        if code_objects is None:
            sys.monitoring.set_events(self._tool_id, sum(self._callbacks))
        self._code_objects = list(code_objects or ())
        for code in self._code_objects:
            sys.monitoring.set_local_events(self._tool_id, code, sum(self._callbacks))

    def stop(self) -> None:
        if self._tool_id is not None:
            sys.monitoring.set_events(self._tool_id, 0)
            for code in self._code_objects:
                sys.monitoring.set_local_events(self._tool_id, code, 0)
            sys.monitoring.free_tool_id(self._tool_id)
            self._tool_id = None
