"""Whether the calling code may run on an accelerator, read from the files on its call stack."""

import ast
import re
from collections.abc import Callable
from typing import NamedTuple
from weakref import WeakKeyDictionary

from inplace_fix_analysis.domain.frames import EvaluationSite
from inplace_fix_analysis.domain.path_conditions import CALLER_DEPENDENT, UNCERTAIN, Guard
from inplace_fix_analysis.ops import Device
from inplace_fix_analysis.source import Source

# Each pattern must match a whole identifier or string literal.
_DEVICE_NAMES = {
    Device.CUDA: re.compile(r"cuda(:\d*)?|gpu|nccl|--device|[aA]ccelerator|Fabric|\w*DataParallel"),
    Device.MPS: re.compile(r"mps(:\d*)?"),
}
_CPU = re.compile(r"'cpu'|(\w+\.)?device\('cpu'\)")
_DTYPE = re.compile(r"torch\.\w+|.*dtype")


class _DeviceUse(NamedTuple):
    selects_cpu: bool
    selects_unknown: bool  # it moves data to a device that is not known to be the CPU
    runs_backward: bool


def get_device_caveat(site: EvaluationSite, device: Device) -> Guard | None:
    """The caveat of a save at `site` that only `device` makes, or None if that is not in use."""
    sources = {caller.frame.module.source for caller in site.iterate_call_stack()}
    if any(_names_device(source, device) for source in sources):
        return 0
    if device is not Device.CUDA:
        return None
    uses = [_read_device_use(source) for source in sources]
    if any(use.selects_unknown for use in uses) or not any(use.runs_backward for use in uses):
        return 0
    # A training program that runs on the CPU as written. A rewrite must be safe on CUDA too.
    return UNCERTAIN if any(use.selects_cpu for use in uses) else CALLER_DEPENDENT


def _cache_by_source[*Arguments, R](
    function: Callable[[Source, *Arguments], R],
) -> Callable[[Source, *Arguments], R]:
    """`lru_cache` would keep the syntax tree of each evicted file, and of each older version."""
    results: WeakKeyDictionary[Source, dict[object, R]] = WeakKeyDictionary()

    def get_result(source: Source, *arguments: *Arguments) -> R:
        cached = results.setdefault(source, {})
        if arguments not in cached:
            cached[arguments] = function(source, *arguments)
        return cached[arguments]

    return get_result


@_cache_by_source
def _names_device(source: Source, device: Device) -> bool:
    pattern = _DEVICE_NAMES[device]
    if not pattern.search(source.text):
        return False
    fields = ("attr", "id", "value")
    names = (getattr(node, field, None) for node in ast.walk(source.tree) for field in fields)
    return any(isinstance(name, str) and pattern.fullmatch(name) for name in names)


@_cache_by_source
def _read_device_use(source: Source) -> _DeviceUse:
    targets, runs_backward = set(), False
    is_cpu: dict[str, bool] = {}  # by variable: whether every assignment gives it the CPU
    for node in ast.walk(source.tree):
        match node:
            case ast.Call(ast.Attribute(attr="to" | "set_default_device"), [target, *_]):
                targets.add(ast.unparse(target))
            case ast.keyword("device", target):
                targets.add(ast.unparse(target))
            case ast.Assign([variable], value) | ast.AnnAssign(variable, _, ast.expr() as value):
                name = ast.unparse(variable)
                is_cpu[name] = is_cpu.get(name, True) and bool(_CPU.fullmatch(ast.unparse(value)))
            case ast.Attribute(attr="backward"):
                runs_backward = True
    on_cpu = {target for target in targets if _CPU.fullmatch(target) or is_cpu.get(target)}
    others = (target for target in targets - on_cpu if not _DTYPE.fullmatch(target))
    return _DeviceUse(bool(on_cpu), any(map(_may_select_device, others)), runs_backward)


def _may_select_device(target: str) -> bool:
    """`x.device` only follows another tensor, whereas `args.device` is a setting."""
    owner, _, attribute = target.rpartition(".")
    return attribute != "device" or bool(re.search(r"(args|cfg|config|opts?|self)$", owner))
