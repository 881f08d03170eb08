"""The run directory, through which the tool configures the probe."""

import json
from enum import StrEnum
from typing import Any, NamedTuple, Self

RUN_DIRECTORY_VARIABLE = "INPLACE_FIX_RUN"  # the directory that contains the entries below
SETTINGS_FILE = "settings.json"
EVENTS_DIRECTORY = "events"
OVERLAY_DIRECTORY = "files"


class ProbeMode(StrEnum):
    """Which value backward receives for a saved tensor that was overwritten.

    In a command, all but PLAIN also emulate most forbidden writes once PyTorch has rejected them.
    """

    PLAIN = "plain"  # PyTorch's own behavior
    CHECKED = "checked"  # the saved value where PyTorch would raise, otherwise the current one
    PRESERVED = "preserved"  # always the saved value
    EMULATED = "emulated"  # as PRESERVED, and every forbidden write is emulated


class NotebookCode(NamedTuple):
    """A notebook's cells as one source. Its frames get that source's path and line numbers."""

    path: str
    text: str
    cells: tuple[tuple[str, tuple[int, ...]], ...]  # a body, and its compiled lines' numbers


class ProbeSettings(NamedTuple):
    mode: ProbeMode = ProbeMode.PLAIN
    step_limit: int = 0
    seed: int = 0
    perturb_rounding: bool = False  # measures how the program amplifies rounding errors
    record_values: bool = True  # False for `callable_main`, which emits its own records
    needs_cuda: bool = False
    cuda_by_default: bool = False  # for a program that never selects a device
    writable_directories: tuple[str, ...] = ()  # writes to these bypass the overlay
    add_only_directories: tuple[str, ...] = ()  # only new entries bypass the overlay
    overlaid_files: tuple[str, ...] = ()  # the overlay contains these from the start
    changed_statements: tuple[tuple[str, int, int], ...] = ()  # path, line, end line
    traced_lines: tuple[tuple[str, int], ...] = ()  # path and line of saves for `WriteTracer`
    observed_files: tuple[str, ...] = ()  # their writes emit `WriteTarget` events
    allow_compilation: bool = False  # otherwise compiled code runs eagerly
    until_fault: bool = False  # recording and `step_limit` start at the first fault
    # To repeat such a run: the fields of its `RecordingStarted` events.
    recording_starts: tuple[tuple[str, tuple[tuple[str, int], ...]], ...] = ()
    notebooks: tuple[NotebookCode, ...] = ()

    def to_json(self) -> str:
        return json.dumps(self)

    @classmethod
    def from_json(cls, text: str) -> Self:
        settings = cls(*_convert_lists_to_tuples(json.loads(text)))
        notebooks = tuple(NotebookCode(*notebook) for notebook in settings.notebooks)
        return settings._replace(mode=ProbeMode(settings.mode), notebooks=notebooks)


def _convert_lists_to_tuples(value: Any) -> Any:
    return tuple(map(_convert_lists_to_tuples, value)) if isinstance(value, list) else value
