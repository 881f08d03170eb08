"""`torch.func` and `torch.autograd.functional`, which call a function and differentiate it."""

from collections.abc import Collection, Iterator
from functools import partial

from inplace_fix_analysis.domain.autograd_graph import create_leaf_node, get_grad_edges
from inplace_fix_analysis.domain.events import WriteEvent
from inplace_fix_analysis.domain.frames import CallArguments, EvaluationSite
from inplace_fix_analysis.domain.model_registry import register_model
from inplace_fix_analysis.domain.reachability import get_reachable_tensors
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.storage import AutogradMeta, GradNode, Storage
from inplace_fix_analysis.domain.values import (
    FALSE,
    NONE,
    TRUE,
    AbstractValue,
    External,
    Instance,
    MappingValue,
    Partial,
    Scalar,
    SequenceValue,
    TensorValue,
    get_constant,
    get_facts,
)
from inplace_fix_analysis.interpreter.calls import call_value
from inplace_fix_analysis.interpreter.unknown_values import call_unknown
from inplace_fix_analysis.limits import LIMITS
from inplace_fix_analysis.models.pytorch.backward import run_backward
from inplace_fix_analysis.models.pytorch.grad_modes import override_grad_mode
from inplace_fix_analysis.models.pytorch.module_calls import IN_TRANSFORM
from inplace_fix_analysis.models.pytorch.module_tree import iterate_modules

_TRANSFORMED = "torch.func.transformed()"
_REVERSE_MODE = ("grad", "grad_and_value", "jacrev", "hessian", "vjp")
_CAPTURED = "this transform rejects a write to a tensor that is created outside its function"
_UNBATCHED = "vmap cannot write a batched value into a tensor that is not batched"


def _bind_transform(kind: str, state: InterpreterState, call: CallArguments) -> AbstractValue:
    """`vmap(f, in_dims)` or `grad(f, argnums)`. Both select arguments by their second one."""
    selection = call.get_argument(1, "in_dims" if kind == "vmap" else "argnums", Scalar(0, True))
    return Partial(External(_TRANSFORMED), (Scalar(kind), call.get_argument(0, "func"), selection))


@register_model(_TRANSFORMED)
def _call_transformed(state: InterpreterState, call: CallArguments) -> AbstractValue:
    kind, function, selection = get_constant(call.args[0]), call.args[1], call.args[2]
    inner = call.replace_args(call.args[3:])
    options = selection.items if isinstance(selection, SequenceValue) else [selection]
    constants = [get_constant(option) for option in options]
    if kind != "vmap":
        return _run_transform(state, kind, function, inner, constants)
    if not isinstance(selection, SequenceValue):
        constants *= len(inner.args)
    selected = [index for index, axis in enumerate(constants) if isinstance(axis, int)]
    shared = [
        i for i, v in enumerate(options) if isinstance(v, Scalar) and v.exact and v.value is None
    ]
    return _run_transform(state, kind, function, inner, selected, shared)


def _call_with_primals(kind: str, state: InterpreterState, call: CallArguments) -> AbstractValue:
    """`vjp(f, *primals)`, or a function such as `jvp(f, primals, tangents)`."""
    primals = call.get_argument(1, "primals", call.get_argument(None, "inputs"))
    args = list(primals.items) if isinstance(primals, SequenceValue) else [primals]
    inner = CallArguments(call.site, call.args[1:] if kind == "vjp" else args)
    _run_transform(state, kind, call.get_argument(0, "func"), inner, list(range(len(inner.args))))
    return _create_result(state, call)


def _run_transform(
    state: InterpreterState,
    kind: str,
    function: AbstractValue,
    call: CallArguments,
    selected: list[int],
    shared: Collection[int] = (),
) -> AbstractValue:
    """Call `function`. The arguments at the `selected` indices are batched or differentiated.

    Those at the `shared` indices are known not to be batched.
    """
    started_at, write_count = state.advance_clock(), len(state.trace.writes)
    is_reverse, leaf = kind in (*_REVERSE_MODE, "functional"), AutogradMeta()
    create_leaf_node(leaf, None)
    args = [
        _wrap_argument(state, value, leaf if is_reverse else None) if index in selected else value
        for index, value in enumerate(call.args)
    ]
    is_nested = state.modes.slots.get(IN_TRANSFORM, FALSE)
    state.modes.slots[IN_TRANSFORM] = is_nested if kind == "functional" else TRUE
    try:
        with override_grad_mode(state, True if is_reverse else state.modes.grad):
            result = call_value(state, function, call.replace_args(args))
    finally:
        state.modes.slots[IN_TRANSFORM] = is_nested
    if is_reverse and leaf.node:
        has_aux = isinstance(result, SequenceValue) and result.items
        output = result.items[0] if has_aux and isinstance(result, SequenceValue) else result
        roots = get_grad_edges(state, get_reachable_tensors(output))
        backward = run_backward(state, call.site, roots, {leaf.node}, frees=False)
        if leaf.node not in backward.reached:
            backward.reached = set()
    passed = {t.storage for value in call.get_values() for _, t in get_reachable_tensors(value)}
    batched = {
        tensor.storage: indices is selected
        for indices in (shared, selected)
        for index, value in enumerate(call.args)
        for _, tensor in get_reachable_tensors(value)
        if index in indices
    }
    for write in state.trace.writes[write_count:] if kind != "functional" else ():
        storage = write.tensor.storage
        is_captured = storage.created_at < started_at and storage not in passed
        if write.in_constructor or write.tensor.is_array:
            continue
        if kind != "vmap" and is_captured and not call.unknown_args:
            get_facts(write.tensor).rejected_writes[write] = call.site, _CAPTURED
        elif kind == "vmap" and _is_unbatched_write(write, batched, passed, started_at):
            get_facts(write.tensor).rejected_writes[write] = call.site, _UNBATCHED
    return _create_result(state, call.replace_args([*call.args, result]))


def _create_result(state: InterpreterState, call: CallArguments) -> AbstractValue:
    """An unknown value. The transform has no access to its arguments beyond the modeled call."""
    exposed_count = len(state.trace.exposed_values)
    result = call_unknown(state, call)
    del state.trace.exposed_values[exposed_count:]
    return result


def _wrap_argument(
    state: InterpreterState, value: AbstractValue, leaf: AutogradMeta | None, depth: int = 0
) -> AbstractValue:
    """`value` with new tensor objects, which require grad if there is a `leaf`."""
    wrap = partial(_wrap_argument, state, leaf=leaf, depth=depth + 1)
    if isinstance(value, TensorValue) and leaf and leaf.node:
        view = value.create_view(None)
        edges = [(0, leaf.node), *get_grad_edges(state, [(0, value)])]
        view.autograd, view.restriction = AutogradMeta(GradNode(edges, state.clock)), None
        return view
    if leaf and depth < LIMITS.max_list_depth:
        if isinstance(value, MappingValue):
            return state.create_mapping(
                [(k, wrap(v)) for k, v in value.entries.items()], value.exact
            )
        if isinstance(value, SequenceValue) and not value.fields and not value.rest:
            return state.create_sequence(map(wrap, value.items), value.kind, value.exact)
    return value


def _iterate_operand_storages(site: EvaluationSite) -> Iterator[Storage]:
    options = [k.value for k in getattr(site.node, "keywords", ()) if k.arg in ("dtype", "device")]
    for node, value in site.operands or ():
        if node not in options:
            yield from (tensor.storage for _, tensor in get_reachable_tensors(value))


def _is_unbatched_write(
    write: WriteEvent, batched: dict[Storage, bool], passed: set[Storage], started_at: int
) -> bool:
    """Whether the target of `write` is known to be unbatched, and an operand to be batched."""
    known: dict[Storage, bool | None] = {**dict.fromkeys(passed), **batched}

    def is_batched(storage: Storage) -> bool | None:
        if storage not in known:
            known[storage] = None
            if storage.is_known_tensor and storage.created_at < started_at:
                known[storage] = False
            elif storage.is_known_tensor and storage.site and storage.site.operands:
                sources = set(_iterate_operand_storages(storage.site)) - {storage}
                outcomes = set(map(is_batched, sources))
                is_unknown = None in outcomes or storage.site.module or "rand" in storage.site.line
                known[storage] = True in outcomes or (None if is_unknown else False)
        return known[storage]

    is_rejected = is_batched(write.tensor.storage) is False and any(
        is_batched(operand.storage) for operand in write.operands
    )
    if is_rejected:
        facts, storages = get_facts(write.tensor), {s for s in known if known[s]}
        facts.batched_storages = storages & (facts.batched_storages or storages)
    return is_rejected


@register_model("torch.func.replace_all_batch_norm_modules_")
def _disable_running_statistics(state: InterpreterState, call: CallArguments) -> AbstractValue:
    root = call.get_argument(0, "root", NONE)
    for _, module in iterate_modules(root) if isinstance(root, Instance) else ():
        state.store(module.attributes, "track_running_stats", FALSE)
    return root


for _kind in ("vmap", "grad", "grad_and_value", "jacrev", "jacfwd", "hessian"):
    register_model(f"torch.func.{_kind}", f"functorch.{_kind}")(partial(_bind_transform, _kind))
for _kind in ("vjp", "jvp"):
    register_model(f"torch.func.{_kind}", f"functorch.{_kind}")(partial(_call_with_primals, _kind))
register_model("torch.vmap")(partial(_bind_transform, "vmap"))
register_model(
    *(f"torch.autograd.functional.{n}" for n in ("jacobian", "hessian", "vjp", "jvp", "hvp", "vhp"))
)(partial(_call_with_primals, "functional"))
