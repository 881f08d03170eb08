"""Install the torch hooks once the program has imported torch, and finish the recording."""

import atexit
import multiprocessing
import multiprocessing.util
import os
import sys
import time
from contextlib import suppress
from functools import partial
from types import TracebackType
from typing import Any

import torch

from .compilation import allow_compilation, disable_compilation
from .devices import get_peak_device_bytes, make_deterministic, select_cuda
from .executed_code import ExecutedCode
from .fault_reporter import FaultReporter, create_fault_from_traceback
from .live_state import LiveState
from .modes import install_mode
from .patching import Function, Patches
from .process_state import Probe
from .protocol import (
    NO_CUDA_MESSAGE,
    CompilationRequested,
    EventSink,
    Fault,
    Note,
    ProbeEvent,
    ProcessCrashed,
    ProcessFinished,
    ProcessStarted,
    RecordingStarted,
)
from .recorder import Recorder
from .steps import StepCounter
from .torch_errors import is_forbidden_write_error
from .untested_statements import CoverageTracker
from .write_hooks import WriteListener
from .write_targets import TargetObserver

current_session: "ProbeSession | None" = None


class ProbeSession:
    def __init__(self, probe: Probe) -> None:
        self.probe = probe
        self._live_state = LiveState()
        self.steps = StepCounter(
            probe.settings.step_limit,
            self._exit_at_step_limit,
            self._live_state.capture_after_iteration,
            self._get_skipped_counts if probe.settings.until_fault else None,
        )
        self.executed_code = ExecutedCode(probe.emit_once)
        self._skipped_counts: dict[str, int] | None = None
        self.recorder = Recorder(self.emit_event, self.steps, probe.settings.perturb_rounding)
        self._started_pid: int | None = None
        self._is_finished = False

    def _get_skipped_counts(self) -> dict[str, int] | None:
        counts = dict(self.probe.settings.recording_starts).get(_get_process_name())
        return self._skipped_counts if counts is None else dict(counts)

    def emit_diagnosis(self, event: ProbeEvent) -> None:
        """Emit an event of the `FaultReporter`, or a crash. The first fault starts recording."""
        settings = self.probe.settings
        self.probe.emit_once(event)
        is_waiting = settings.until_fault and not settings.recording_starts
        if (
            is_waiting
            and isinstance(event, Fault | ProcessCrashed)
            and self._skipped_counts is None
        ):
            self._skipped_counts = counts = self.steps.get_completed_counts()
            self.probe.emit_event(RecordingStarted(_get_process_name(), tuple(counts.items())))

    def emit_event(self, event: ProbeEvent) -> None:
        """Emit a record, except in a DataLoader worker, whose batches depend on timing."""
        if torch.utils.data.get_worker_info() is not None:
            return
        if self._started_pid != os.getpid():
            self._started_pid = os.getpid()
            self.probe.emit_event(ProcessStarted(_get_process_name(), time.time()))
            # A forked child of multiprocessing ends without running `atexit`.
            multiprocessing.util.Finalize(None, self.finish_recording, exitpriority=100)
        self.probe.emit_event(event)

    def finish_recording(self, hit_step_limit: bool = False) -> None:
        self.executed_code.report_loaded_files()
        if self._is_finished or self._started_pid != os.getpid():
            return
        self._is_finished = True
        step_count, step_seconds = self.steps.step_count, self.steps.median_step_seconds
        peak_bytes = _get_peak_memory_bytes(), get_peak_device_bytes()
        finished = ProcessFinished(hit_step_limit, step_count, step_seconds, *peak_bytes)
        if self.probe.settings.record_values:
            self.recorder.record_final_state(hit_step_limit)
            if hit_step_limit:
                self._live_state.emit_records(self.emit_event, step_count)
        self.emit_event(finished)

    def _exit_at_step_limit(self) -> None:
        """Call `os._exit`, since the training loop could catch an exception and continue."""
        self.finish_recording(hit_step_limit=True)
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError, AttributeError):
                stream.flush()
        os._exit(0)


def attach_to_torch(probe: Probe) -> None:
    global current_session
    current_session = session = ProbeSession(probe)
    settings, patches = probe.settings, Patches()  # separate, so that they can be suspended
    if note := select_cuda(settings.needs_cuda, settings.cuda_by_default):
        probe.emit_event(Note(note))
        if note == NO_CUDA_MESSAGE:
            os._exit(2)
    torch.manual_seed(probe.seed)
    patches.set_attribute(torch, "seed", lambda: torch.manual_seed(probe.seed).initial_seed())
    coverage = CoverageTracker(probe)
    make_deterministic(patches)
    session.executed_code.report_loaded_files()  # `__main__` loses its path before the exit
    reporter = FaultReporter(session.emit_diagnosis, settings.traced_lines)
    reporter.raises_handled_errors = True  # the program's results depend on its handlers
    listeners: list[WriteListener] = [coverage.on_write, session.executed_code.on_write]
    if settings.observed_files:
        listeners.append(TargetObserver(probe.emit_once, settings.observed_files).on_write)
    install_mode(patches, settings.mode, reporter, tuple(listeners), emulate_rejected=True)
    coverage.install(patches)
    if settings.record_values:
        session.steps.install(patches)
        session.recorder.install(patches)
    if settings.allow_compilation:
        allow_compilation(patches)
    else:
        disable_compilation(patches, lambda: probe.emit_once(CompilationRequested()))
    probe.patches.wrap_function(sys, "excepthook", partial(_report_crash, session.emit_diagnosis))
    atexit.register(session.finish_recording)


def _report_crash(
    emit: EventSink, original: Function, error_type: type, error: BaseException, entry: Any
) -> None:
    """Emit `error`, and call the `original` excepthook without the probe's frames."""
    emit(ProcessCrashed(f"{error_type.__name__}: {error}"))
    if is_forbidden_write_error(str(error)):
        emit(create_fault_from_traceback(error))
    user_entries = []
    while entry:
        if not str(entry.tb_frame.f_globals.get("__name__")).startswith(__package__):
            user_entries.append(entry)
        entry = entry.tb_next
    for outer in reversed(user_entries):
        entry = TracebackType(entry, outer.tb_frame, outer.tb_lasti, outer.tb_lineno)
    original(error_type, error.with_traceback(entry), entry)


def _get_process_name() -> str:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return f"rank {torch.distributed.get_rank()}"
    if "RANK" in os.environ:
        return f"rank {os.environ['RANK']}"
    name = str(multiprocessing.current_process().name)
    return os.environ.get("PYTEST_XDIST_WORKER", "" if name == "MainProcess" else name)


def _get_peak_memory_bytes() -> int | None:
    # getrusage would count the parent's memory at the time it started this process.
    with suppress(OSError), open("/proc/self/status") as status:
        for line in status:
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return None
