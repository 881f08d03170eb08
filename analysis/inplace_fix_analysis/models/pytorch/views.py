"""Operations whose result shares, or may share, memory with their operand."""

import ast
import re
from collections.abc import Callable
from functools import partial

from inplace_fix_analysis import ops
from inplace_fix_analysis.ast_utils import get_called_name
from inplace_fix_analysis.domain import model_hooks
from inplace_fix_analysis.domain.autograd_graph import get_grad_edges, get_grad_guard
from inplace_fix_analysis.domain.escape_analysis import (
    NOT_MODELED,
    escape_value,
    mark_arguments_escaped,
)
from inplace_fix_analysis.domain.frames import CallArguments, EvaluationSite
from inplace_fix_analysis.domain.join import join_values
from inplace_fix_analysis.domain.path_conditions import UNCERTAIN, Guard
from inplace_fix_analysis.domain.reachability import GuardedTensors, get_tensors
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.storage import (
    AbstractDType,
    AbstractShape,
    AutogradMeta,
    ViewRestriction,
)
from inplace_fix_analysis.domain.values import (
    AbstractValue,
    Scalar,
    SequenceValue,
    TensorValue,
    get_constant,
)
from inplace_fix_analysis.limits import LIMITS
from inplace_fix_analysis.models.pytorch.dtypes import (
    create_equal_dtype,
    get_dtype_argument,
    is_integral,
    parse_dtype_name,
)
from inplace_fix_analysis.models.pytorch.shapes import create_shape, get_exact_size
from inplace_fix_analysis.models.pytorch.writes import record_layout_use

CopyFactory = Callable[[CallArguments, AbstractShape | None, AbstractDType | None], AbstractValue]

_NONCONTIGUOUS_VIEWS = frozenset(
    {"narrow", "select", "diagonal", "unfold", "as_strided", "real", "imag"}
)
_CONVERSIONS = frozenset({"to", "type", "type_as", "as_tensor", "asarray"})
_TRANSFERS = _CONVERSIONS | {"cpu", "cuda", "xpu"}


def create_view(
    state: InterpreterState,
    site: EvaluationSite,
    tensor: TensorValue,
    shape: AbstractShape | None = None,
) -> TensorValue:
    view = tensor.create_view(site, shape or AbstractShape())
    if get_grad_guard(state) is None and view.restriction is None and not tensor.created_as_array:
        sources = tuple(get_grad_edges(state, [(0, tensor)]))
        note = "a view made with gradient recording off"
        view.restriction = ViewRestriction(site, note, state.clock, sources)
        view.autograd = AutogradMeta()
    return view


def create_detached(
    site: EvaluationSite, tensor: TensorValue, has_separate_counter: bool = False
) -> TensorValue:
    view = tensor.create_view(site)
    view.autograd, view.restriction = AutogradMeta(), None
    if has_separate_counter:
        view.version_counter = site
    return view


def create_split_output(
    state: InterpreterState, site: EvaluationSite, note: str, index: int, tensor: TensorValue
) -> TensorValue:
    """Create output `index` of a call that returns several views of `tensor`."""
    view = create_view(state, site, tensor)
    view.is_noncontiguous, view.split_output = True, (site, index)
    if not tensor.created_as_array and view.autograd is tensor.autograd:
        view.restriction = ViewRestriction(site, note, state.clock, is_split_output=True)
    return view


@model_hooks.get_tensor_row.implement
def _create_row(
    state: InterpreterState, site: EvaluationSite, index: int, tensor: TensorValue
) -> TensorValue:
    note = "iterating over a tensor makes all of its rows at once"
    view = create_split_output(state, site, note, index, tensor)
    view.is_noncontiguous, view.overlap_guard = tensor.is_noncontiguous, None
    if tensor.shape.rank:
        view.shape = AbstractShape(tensor.shape.sizes[1:])
    return view


def _map_options(
    tensors: GuardedTensors, create_option: Callable[[TensorValue], AbstractValue]
) -> AbstractValue:
    if len(tensors) == 1 and not tensors[0][0]:
        return create_option(tensors[0][1])
    return join_values((guard, create_option(tensor)) for guard, tensor in tensors)


def join_copy_or_alias(
    state: InterpreterState, copy: AbstractValue, alias: AbstractValue
) -> AbstractValue:
    """Join `copy` with an UNCERTAIN `alias`, which causes no finding but can block a rewrite."""
    if not state.policy.is_precise:
        return copy
    copied, shared = state.conditions.create_guard_pair(no=UNCERTAIN)
    return join_values([(copied, copy), (shared, alias)])


def create_alias(
    state: InterpreterState,
    name: str,
    effects: ops.OpEffects,
    call: CallArguments,
    tensors: GuardedTensors,
    create_copy: CopyFactory,
) -> AbstractValue:
    kind, site = effects.alias, call.site
    if kind in (ops.Alias.SPLIT, ops.Alias.VIEWS):
        return _create_multiple_views(state, name, kind, call, tensors)
    if kind in (ops.Alias.SELF_OR_COPY, ops.Alias.VIEW_OR_COPY):
        for _, tensor in tensors:
            record_layout_use(tensor, is_direct=False)
    has_many_operands = name.startswith("atleast_") and call.args[1:]
    if has_many_operands or isinstance(call.get_argument(0), SequenceValue):
        mark_arguments_escaped(state, call)
        return escape_value(state, create_copy(call, None, None), NOT_MODELED)
    if kind is ops.Alias.DETACH:
        return _map_options(tensors, partial(create_detached, site))
    if kind is ops.Alias.SELF_OR_COPY:
        return _create_self_or_copy(state, name, call, tensors, create_copy)
    keeps_shape = effects.shape is ops.Shape.SAME and len(tensors) == 1
    shape = tensors[0][1].shape if keeps_shape else None
    if name in ("view", "reshape", "expand") and len(call.args) > 1:
        shape = create_shape(call.args[1:], call.exact and call.unknown_args is None)

    def create_option(tensor: TensorValue) -> AbstractValue:
        view = create_view(state, site, tensor, shape)
        view.is_permuted |= kind is ops.Alias.PERMUTE or name == "rearrange"
        view.is_noncontiguous |= name in _NONCONTIGUOUS_VIEWS
        if name in ("unfold", "as_strided"):  # its elements may overlap, or lie outside `tensor`
            view.overlap_guard, view.selections, view.split_output = UNCERTAIN, (), None
        if kind is ops.Alias.EXPAND:
            view.is_noncontiguous, view.overlap_guard = True, _get_overlap_guard(name, call, tensor)
        return view

    views = _map_options(tensors, create_option)
    if kind is ops.Alias.VIEW_OR_COPY and _must_copy(name, call, tensors):
        return join_copy_or_alias(state, create_copy(call, shape, None), views)
    return views


def _get_overlap_guard(name: str, call: CallArguments, tensor: TensorValue) -> Guard:
    """Return the guard on which the expanded `tensor` overlaps itself: UNCERTAIN if unproven."""
    sizes = [get_constant(size) for size in call.args[1:]]
    source = tensor.view_site or tensor.storage.site
    has_unit_axis = 1 in tensor.shape.sizes or (source is not None and _adds_axis(source.node))
    adds_elements = name == "expand" and (
        -1 in sizes or len(sizes) > (tensor.shape.rank or len(sizes))
    )
    overlaps = (has_unit_axis or adds_elements) and not all(size in (1, -1) for size in sizes)
    return 0 if overlaps else UNCERTAIN


def _adds_axis(node: ast.AST) -> bool:
    """Return whether the result of the expression `node` has an axis of size 1."""
    match node:
        case ast.Call(keywords=keywords):
            keeps_axis = any(
                k.arg == "keepdim" and ast.unparse(k.value) == "True" for k in keywords
            )
            return keeps_axis or get_called_name(node) == "unsqueeze"
        case ast.Subscript(slice=index):
            parts = index.elts if isinstance(index, ast.Tuple) else [index]
            return any(ast.unparse(part) in ("None", ":1", "0:1") for part in parts)
    return False


def _list_axis_names(einops_pattern: str) -> list[str]:
    return einops_pattern.replace("(", " ").replace(")", " ").split()


def _can_merge_axes(pattern: str, group: list[str], tensors: list[TensorValue]) -> bool:
    """Whether the axes in `group` are adjacent in the einops `pattern`, and in memory."""
    if f" {' '.join(group)} " not in f" {' '.join(_list_axis_names(pattern))} ":
        return False
    axes = re.findall(r"\(.*?\)|\S+", pattern)
    for tensor in (tensor for tensor in tensors if tensor.is_noncontiguous):
        # A split leaves a gap before its own axis only.
        dim = _get_split_dim(tensor.split_output[0].node) if tensor.split_output else ""
        split_axis = {
            str(n - offset): a for n, a in enumerate(axes) for offset in (0, len(axes))
        }.get(dim)
        if split_axis is None or _list_axis_names(split_axis)[0] in group[1:]:
            return False
    return True


def _get_split_dim(call: ast.AST) -> str:
    """The source text of the `dim` of `chunk` or `split`; "" for any other node."""
    if not isinstance(call, ast.Call):
        return ""
    dims = [keyword.value for keyword in call.keywords if keyword.arg == "dim"]
    if get_called_name(call) in ("chunk", "split"):
        is_function = ast.unparse(call.func) in ("torch.chunk", "torch.split")
        dims += call.args[2 if is_function else 1 :]
    return ast.unparse(dims[0]) if dims else ""


def _must_copy(name: str, call: CallArguments, options: GuardedTensors) -> bool:
    likely = [tensor for guard, tensor in options if not guard & UNCERTAIN] or [options[0][1]]
    is_permuted = any(tensor.is_permuted for tensor in likely)
    is_noncontiguous = any(tensor.is_noncontiguous for tensor in likely)
    if name in ("rearrange", "Rearrange"):
        before, _, after = str(get_constant(call.get_argument(1, "pattern"), "->(")).partition("->")
        groups = [group.split() for group in re.findall(r"\((.*?)\)", after)]
        return any(is_permuted or not _can_merge_axes(before, group, likely) for group in groups)
    if name not in ("reshape", "reshape_as", "flatten", "ravel", "Flatten"):
        return True
    # Splitting an axis needs no copy. A result of higher rank is evidence of that.
    new_rank = len(call.args) - 1
    splits_an_axis = name == "reshape" and all(new_rank > (t.shape.rank or 1) for t in likely)
    return is_permuted or (is_noncontiguous and not splits_an_axis)


def _create_multiple_views(
    state: InterpreterState,
    name: str,
    kind: ops.Alias,
    call: CallArguments,
    tensors: GuardedTensors,
) -> AbstractValue:
    site, sections = call.site, call.get_argument(1, "chunks")
    if name in ("meshgrid", "broadcast_tensors"):
        operands = call.args[0].items if isinstance(call.args[0], SequenceValue) else call.args
        grids = [get_tensors(state, value) or [(0, state.create_unknown())] for value in operands]

        def create_grid(tensor: TensorValue) -> TensorValue:
            view = create_view(state, site, tensor)
            view.is_noncontiguous = True
            view.overlap_guard = 0 if name == "meshgrid" and len(grids) > 1 else UNCERTAIN
            return view

        views = [_map_options(grid, create_grid) for grid in grids]
        return state.create_sequence(views, exact=False)
    if isinstance(get_constant(sections), str):
        return state.create_sequence([Scalar(), Scalar()], list, exact=False)
    count = None
    if isinstance(sections, SequenceValue) and sections.exact:
        count = len(sections.items) + (name == "tensor_split")
    elif name in ("chunk", "tensor_split"):
        count = get_exact_size(sections)
    exact = count is not None and 0 < count <= LIMITS.max_split_outputs
    note = f"{name} returns several views at once"
    factories = [
        partial(create_split_output, state, site, note, index)
        if kind is ops.Alias.SPLIT
        else partial(create_view, state, site)
        for index in range(count if count and exact else 2)
    ]
    return state.create_sequence(
        [_map_options(tensors, create) for create in factories], exact=exact
    )


def _likely_returns_self(name: str, tensors: GuardedTensors, dtype: AbstractDType | None) -> bool:
    first = tensors[0][1]
    if "dropout" in name.lower():
        return False
    if name == "contiguous":
        return not any(tensor.is_noncontiguous or tensor.is_permuted for _, tensor in tensors)
    if not dtype or not dtype.name or dtype.name == first.dtype.name:
        return name != "cuda" or not first.storage.is_known_tensor
    if dtype.name in ("float", "float32"):
        return first.dtype.name in (None, "float", "float32") and not first.dtype.is_cast
    return is_integral(dtype) and first.dtype.name is None and first.autograd.node is None


def _create_self_or_copy(
    state: InterpreterState,
    name: str,
    call: CallArguments,
    tensors: GuardedTensors,
    create_copy: CopyFactory,
) -> AbstractValue:
    site, first = call.site, tensors[0][1]
    dtype = parse_dtype_name(name)
    if name in _CONVERSIONS:
        dtypes = [get_dtype_argument(value) for value in call.get_values()[1:]]
        default_dtype = AbstractDType(is_cast=True) if "dtype" in call.kwargs else None
        dtype = next(filter(None, dtypes), default_dtype)
    if get_constant(call.kwargs.get("copy")):
        return create_copy(call, first.shape, dtype)

    def create_option(tensor: TensorValue) -> AbstractValue:
        if not tensor.storage.is_known_tensor and dtype is None:
            return tensor  # it may be a module, whose identity must be preserved
        view = tensor.create_view(site)
        view.base = tensor.base and tensor
        view.dtype, view.facts = dtype or tensor.dtype, tensor.facts
        if not dtype and name in _TRANSFERS:
            view.dtype = create_equal_dtype(tensor.dtype)
        if name == "contiguous":
            view.is_noncontiguous = view.is_permuted = False
        return view

    if dtype and dtype.name and first.dtype.name and is_integral(first.dtype) != is_integral(dtype):
        # `mask.float()` is not evidence of mixed precision.
        is_default_float = name == "float" and not state.modes.autocast
        return create_copy(
            call, first.shape, AbstractDType(dtype.name) if is_default_float else dtype
        )
    unchanged = _map_options(tensors, create_option)
    if _likely_returns_self(name, tensors, dtype):
        return unchanged
    return join_copy_or_alias(state, create_copy(call, first.shape, dtype), unchanged)
