"""The events that the probe sends to the tool, and their encoding as JSON lines."""

import json
from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple, Self

BUFFER_BROADCAST = "DistributedDataParallel's broadcast of the buffers of rank 0"  # an operation
CONFIG_SUFFIXES = (".yaml", ".yml", ".json")
MISSING_MOUNT_MESSAGE = "the process does not see the overlay mount"
NO_CUDA_MESSAGE = "CUDA was asked for, but torch finds no CUDA device"


class RecordKind(StrEnum):
    OUTPUT = "output"
    LOSS = "loss"
    GRADIENT = "gradient"  # as an optimizer, or the caller of a callable, receives it
    BACKWARD_GRADIENT = "gradient after backward"
    RETURNED_GRADIENT = "gradient from autograd.grad"
    FINAL_GRADIENT = "final gradient"
    PARAMETER = "parameter"
    BUFFER = "buffer"
    FINAL_STATE = "final state"
    ARGUMENT = "argument"
    EXPORTED = "exported value"
    LIVE_TENSOR = "live tensor"  # reachable from a variable at the step limit
    LIVE_ACTIVATION = "live activation"  # the same, but part of a graph
    LIVE_SCALAR = "live scalar"
    RESULT = "result"  # of a callable


class CodeLocation(NamedTuple):
    path: str
    line: int
    function: str = ""


class Fingerprint(NamedTuple):
    """A summary of a tensor in a few kilobytes. See `fingerprint.py`."""

    dtype: str
    shape: tuple[int, ...] = ()
    bands: tuple[str, ...] = ()  # base64 of float64s: the ordinary values, then the huge ones
    exact_text: str = ""  # the indices of NaN and infinity, or a non-tensor's repr
    has_all_elements: bool = True  # False if `bands` contains a sketch
    is_zero: bool = False  # no element is finite and non-zero
    has_nan: bool = False


class Record(NamedTuple):
    """A value to compare. Records with equal `kind` and `key` are matched across runs."""

    kind: RecordKind
    key: str
    name: str
    site: CodeLocation | None
    step: int
    device: str
    value: Fingerprint


class Fault(NamedTuple):
    """Backward read an overwritten value, or PyTorch rejected a write. The fields are public."""

    what: str
    raises: bool  # PyTorch reports it, rather than computing wrong gradients
    saved: CodeLocation | None = None
    written: CodeLocation | None = None
    guessed: bool = False  # the write is ambiguous, and one interpretation was emulated


class CallSite(NamedTuple):
    """One frame of the user's code. A traced line has no `extent`."""

    path: str
    line: int
    function: str = ""
    extent: tuple[int, int, int] | None = None  # column, end line, end column


CallChain = tuple[CallSite, ...]  # innermost first


class ObservedWrite(NamedTuple):
    operation: str  # empty if only the changed value was observed
    calls: CallChain
    construction_calls: CallChain = ()  # of the torch module that made the write
    is_optimizer_step: bool = False
    is_in_backward: bool = False
    config_key: str = ""  # the entry from which Hydra built that module
    has_private_input: bool = False  # no other code can observe that module's write


class FaultKind(StrEnum):
    SAVED = "saved"  # PyTorch would raise in backward
    SILENT = "silent"
    RECOMPUTED = "recomputed"  # a checkpoint recomputes a different value
    GRADIENT = "gradient"
    FORBIDDEN = "forbidden"
    GRAPH_IN_BUFFER = "graph in buffer"
    SPLIT_BASE = "split base"  # a fault only if PyTorch later rejects one of the views


# Appended to a name in `FrameReferences` that reaches the memory through parameters or items.
MODULE_SUFFIX = "()"
CONTAINER_SUFFIX = "[]"


class FrameReferences(NamedTuple):
    """How one frame of a traced save refers to the saved memory."""

    names: tuple[str, ...]  # the variables and attributes that reach the saved memory
    saved_bytes: int  # the total that the frame's current line saved for the same backward


class ResultType(StrEnum):
    """What the user's expression that saved a tensor evaluates to."""

    UNKNOWN = "unknown"
    TENSOR = "tensor"
    TENSORS = "tensors"  # a flat tuple
    OTHER = "other"


class CauseKind(StrEnum):
    LEAF = "leaf"  # `requires_grad_` made the written tensor a leaf
    LEAF_HOOK = "leaf hook"  # registered the forward hook that did so
    EVAL_MODE = "eval mode"  # switched a dropout layer off after training had begun


class Cause(NamedTuple):
    """An earlier call of the program, without which the write would be harmless."""

    kind: CauseKind
    calls: CallChain


class FaultDetails(NamedTuple):
    """A fault, with the information that a finding needs."""

    kind: FaultKind
    detail: str  # the saving op, or PyTorch's message for a forbidden write
    dtype: str
    shape: tuple[int, ...]
    writes: tuple[ObservedWrite, ...]  # in order; the first is the offending write
    save_calls: CallChain = ()  # for a forbidden write: the split that created the views
    backward_calls: CallChain = ()
    is_stale: bool = False  # the same backward already ran since the save
    is_parameter: bool = False  # for a forbidden write: the leaf has a gradient
    frame_references: tuple[FrameReferences, ...] = ()  # if traced: one per save call
    is_result: bool = False  # if traced: the saving op saved its own output
    result_type: ResultType = ResultType.UNKNOWN  # if traced
    is_emulated: bool = False  # for a forbidden write: the program continued past it
    causes: tuple[Cause, ...] = ()

    @property
    def executed_calls(self) -> CallChain:
        """The calls on the stacks of the save, the backward and the writes."""
        write_calls = (call for write in self.writes for call in write.calls)
        return (*self.save_calls, *self.backward_calls, *write_calls)

    def map_calls(self, transform: Callable[[CallSite], CallSite]) -> Self:
        """Return a copy with `transform` applied to every call site."""

        def map_chain(calls: CallChain) -> CallChain:
            return tuple(map(transform, calls))

        writes = (
            w._replace(calls=map_chain(w.calls), construction_calls=map_chain(w.construction_calls))
            for w in self.writes
        )
        return self._replace(
            writes=tuple(writes),
            save_calls=map_chain(self.save_calls),
            backward_calls=map_chain(self.backward_calls),
            causes=tuple(cause._replace(calls=map_chain(cause.calls)) for cause in self.causes),
        )


class BackwardCall(NamedTuple):
    calls: CallChain


class WriteExecuted(NamedTuple):
    """A line was on the stack of a write."""

    path: str
    line: int


class WriteTarget(NamedTuple):
    """The tensor that a write in one of `ProbeSettings.observed_files` changed."""

    call: CallSite  # the write, or a call that built or invoked the torch layer that wrote
    operation: str  # empty if torch's own code wrote
    is_rebindable: bool  # a plain tensor, which is no trained leaf and would not lose its graph
    is_floating: bool = False
    has_grad_node: bool = False
    is_differentiable: bool = False
    sizes: tuple[int | None, ...] | None = None  # None where they differ from the first execution
    has_full_mask: bool = False  # the index is a boolean tensor with the same shape and strides


class SourceLoaded(NamedTuple):
    """The process imported a file that is not installed, or opened a configuration file."""

    path: str


class CompilationRequested(NamedTuple):
    """The program called `torch.compile`."""


class RecordingStarted(NamedTuple):
    """With `until_fault`: the iterations of each optimizer that preceded the first fault."""

    process: str
    skipped_counts: tuple[tuple[str, int], ...]


class UnobservedCode(NamedTuple):
    """Code ran whose saves and writes the probe cannot observe."""

    description: str


class StatementReached(NamedTuple):
    """A changed statement ran. Line 0 means that an overlaid file was read."""

    path: str
    line: int


class CoverageCheck(NamedTuple):
    """One result of a coverage check on a changed statement. A single pass is sufficient."""

    path: str
    line: int
    failure_reason: str  # identifies the check, and is reported if it never passes
    passed: bool


class Note(NamedTuple):
    text: str


class ProcessCrashed(NamedTuple):
    """An exception ended a process, regardless of its launcher's exit status."""

    message: str


class ProcessStarted(NamedTuple):
    """The first event of a process that records. `name` is the same in every run."""

    name: str
    time: float


class ProcessFinished(NamedTuple):
    hit_step_limit: bool
    step_count: int
    step_seconds: float | None
    peak_bytes: int | None
    peak_cuda_bytes: int | None


ProbeEvent = (
    Record
    | Fault
    | FaultDetails
    | BackwardCall
    | WriteExecuted
    | WriteTarget
    | SourceLoaded
    | CompilationRequested
    | RecordingStarted
    | UnobservedCode
    | StatementReached
    | CoverageCheck
    | Note
    | ProcessCrashed
    | ProcessStarted
    | ProcessFinished
)
EventSink = Callable[[ProbeEvent], None]


def encode_event(event: ProbeEvent) -> bytes:
    return json.dumps([type(event).__name__, *event]).encode() + b"\n"
