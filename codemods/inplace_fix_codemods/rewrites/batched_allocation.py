"""Under `vmap`, allocate a written tensor from a batched one: `x.new_zeros(n)`.

Safe: the values and the dtype are the same, and every alias refers to the new allocation.
"""

import ast
from collections.abc import Iterator

from inplace_fix_analysis.ast_utils import is_side_effect_free
from inplace_fix_analysis.rules import Rule
from inplace_fix_analysis.write_facts import UnbatchedAllocation
from inplace_fix_codemods.edits import Candidate, Edit
from inplace_fix_codemods.registry import RemainingWrites, RewriteSpec, register_rewrite
lazy from inplace_fix_codemods.cst_edits import append_keyword_arguments, replace_expression
lazy from inplace_fix_codemods.line_edits import insert_before, occupies_whole_lines
lazy from inplace_fix_codemods.node_context import NodeLocation, WriteContext, find_keyword_argument
lazy from inplace_fix_codemods.request import FixRequest

SPEC = RewriteSpec(
    "batched-allocation",
    "under `vmap`, `torch.zeros(n)` becomes `x.new_zeros(n)`",
    RemainingWrites.ALL,
)
_SHARED_KEYWORDS = frozenset({"dtype", "device", "size", "fill_value"})


@register_rewrite(SPEC, priority=250, rules=[Rule.WRITE_IN_TRANSFORM])
def propose_batched_allocation(request: FixRequest) -> Iterator[Candidate]:
    for write in request.writes[:1]:
        if allocation := write.facts.unbatched_allocation:
            location = NodeLocation(request.project, allocation.span)
            call, torch = location.node, location.resolve_torch()
            if torch and isinstance(call, ast.Call):
                edits = _call_method(location, call, allocation, torch.name)
                edits = edits or _add_zero(location, call, allocation, torch.name)
                description = f"allocate it from {allocation.batched_tensor}, which is batched"
                imports = torch.edits if any(f"{torch.name}." in e.text for e in edits) else ()
                yield Candidate(description, edits + imports)


def allocate_on_same_device(write: WriteContext) -> Candidate | None:
    """For `--all`, where no `vmap` shows that both tensors are on one device."""
    for allocation in write.facts.batched_allocations[:1]:
        location = NodeLocation(write.project, allocation.span)
        call, torch = location.node, location.resolve_torch()
        if not (torch and isinstance(call, ast.Call)) or write.facts.is_scripted:
            return None
        if not _SHARED_KEYWORDS.issuperset(keyword.arg for keyword in call.keywords):
            return None
        if edits := _keep_device(location, call, allocation, torch.name):
            description = f"allocate it from {allocation.batched_tensor}, which vmap may batch"
            imports = torch.edits if any(f"{torch.name}." in e.text for e in edits) else ()
            return Candidate(description, edits + imports)
    return None


def _keep_device(
    location: NodeLocation, call: ast.Call, allocation: UnbatchedAllocation, torch_name: str
) -> tuple[Edit, ...]:
    device = find_keyword_argument(call, "device")
    if device and not (isinstance(device, ast.Constant) and device.value):
        # A `device` variable may be None, which `new_zeros` reads as the device of its tensor.
        if getattr(device, "attr", "") != "device" or ast.unparse(device) == "self.device":
            return ()
    keywords = {} if device else {"device": f"{torch_name}.get_default_device()"}
    if edits := _call_method(location, call, allocation, torch_name, **keywords):
        return edits
    match call:
        case ast.Call(ast.Attribute(_, name), [ast.Name() as template]) if name.endswith("_like"):
            pass
        case ast.Call(ast.Attribute(ast.Name() as template, name)) if name.startswith("new_"):
            pass
        case _:
            return ()
    if device and not is_side_effect_free(device):
        return ()
    code = location.get_text(device) if device else f"{template.id}.device"
    edits = _add_zero(location, call, allocation, torch_name, f", device={code}")
    if not occupies_whole_lines(location.source, location.statement):
        return edits
    comment = f"# Under vmap, adding a zero batches it like `{allocation.batched_tensor}`."
    return insert_before(location.source, location.statement, comment), *edits


def _call_method(
    location: NodeLocation,
    call: ast.Call,
    allocation: UnbatchedAllocation,
    torch_name: str,
    **keywords: str,
) -> tuple[Edit, ...]:
    """Empty unless `call` is a factory that has a `new_` method."""
    module, _, name = ast.unparse(call.func).rpartition(".")
    if module != torch_name or name not in ("zeros", "ones", "empty", "full"):
        return ()
    if not _SHARED_KEYWORDS.issuperset(keyword.arg for keyword in call.keywords):
        return ()
    dtype = find_keyword_argument(call, "dtype")
    # `full` infers its dtype from the value, and a `dtype` variable may be None.
    if not isinstance(dtype, ast.Attribute) and (dtype or name == "full"):
        return ()
    if not dtype:
        keywords = {"dtype": f"{torch_name}.get_default_dtype()", **keywords}
    tensor = allocation.batched_tensor
    inherited = {k.arg for k in call.keywords if ast.unparse(k.value) == f"{tensor}.{k.arg}"}
    edits = replace_expression(location.source, call.func, f"{tensor}.new_{name}")
    return edits + append_keyword_arguments(location.source, call, inherited, **keywords)


def _add_zero(
    location: NodeLocation,
    call: ast.Call,
    allocation: UnbatchedAllocation,
    torch_name: str,
    keywords: str = "",
) -> tuple[Edit, ...]:
    """A batched, boolean zero adds the batch dimension and promotes no dtype."""
    zero = f"{allocation.batched_tensor}.new_zeros((), dtype={torch_name}.bool{keywords})"
    code = f"{location.get_text(call)} + {zero}"
    is_whole_value = getattr(location.statement, "value", None) is call
    return replace_expression(location.source, call, code if is_whole_value else f"({code})")
