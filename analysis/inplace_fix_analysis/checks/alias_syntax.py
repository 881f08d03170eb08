"""The allow-list for `rebinding`: which memory each expression shares with its operands."""

import ast
import builtins
import sys
from enum import Enum, auto
from types import EllipsisType
from typing import NamedTuple

from inplace_fix_analysis import ops
from inplace_fix_analysis.ast_utils import get_called_name, is_in_place_name
from inplace_fix_analysis.intervals import (
    Bound,
    Interval,
    Range,
    are_disjoint,
    create_index_range,
    create_intervals,
)
from inplace_fix_analysis.limits import LIMITS

# An allocation, then the selectors that lead to a part of it. A selector is a kind and a key.
type Region = tuple[object, ...]
type Regions = frozenset[Region]

_ANY_PART = ("view", None)  # may overlap anything in its parent, so only a slice can follow it
_SPLIT = ("split", None)
GRADIENT = ("attribute", "grad")
_VIEW_ATTRIBUTES = frozenset({"T", "mT", "H", "mH", "real", "imag", "data"})
_TORCH_NAMES = frozenset({"torch", "th", "F"})
_READING_BUILTINS = frozenset(
    {"print", "len", "int", "float", "bool", "str", "repr", "format", "abs", "round", "range"}
    | {"isinstance", "hasattr", "type", "super", "sum", "any", "all", "callable"}
)
_ALIASING_BUILTINS = frozenset({"zip", "enumerate", "reversed", "tuple", "getattr", "slice"})
_READING_MODULES = frozenset({"math", "logging", "warnings", "operator"})
_CONTAINER_METHODS = frozenset(
    {"append", "appendleft", "extend", "insert", "update", "setdefault", "put"}
)
_ONE_OPERAND_VIEWS = frozenset({"einsum", "numpy"})  # the op table describes neither as a view


class _Slice(NamedTuple):
    """The selector of a basic index. The interpreter checks that equal text has an equal value."""

    source: str  # the indexed expression
    intervals: tuple[Interval, ...]


class CallKind(Enum):
    RETURNS_NEW = auto()  # also project code and layers, which the interpreter checks
    MAY_ALIAS = auto()
    SPLITS = auto()  # into views that do not overlap
    RETAINS = auto()  # keeps a reference to its arguments


def classify_call(call: ast.Call) -> CallKind:
    name, function = get_called_name(call), call.func
    if isinstance(function, ast.Name) and hasattr(builtins, name):
        if name in _ALIASING_BUILTINS:
            return CallKind.MAY_ALIAS
        return CallKind.RETURNS_NEW if name in _READING_BUILTINS else CallKind.RETAINS
    op = _find_op(call)
    if op is None:
        module = getattr(getattr(function, "value", None), "id", "")
        if module == "torch":  # such as `torch.Tensor(x)` or `torch.as_tensor(x)`
            return CallKind.MAY_ALIAS
        is_standard = module in sys.stdlib_module_names and module not in _READING_MODULES
        retains = name in _CONTAINER_METHODS or (is_standard and name != "deepcopy")
        return CallKind.RETAINS if retains else CallKind.RETURNS_NEW
    if name in ("chunk", "split", "unbind", "tensor_split"):
        return CallKind.SPLITS
    is_view = op.may_alias or (name in _ONE_OPERAND_VIEWS and len(call.args) <= 2)
    return CallKind.MAY_ALIAS if is_view or is_in_place_name(name) else CallKind.RETURNS_NEW


def _find_op(call: ast.Call) -> ops.OpSpec | None:
    name = get_called_name(call)
    if is_tensor_method_call(call):
        return ops.find_op(f"torch.Tensor.{name}")
    if isinstance(call.func, ast.Attribute) and find_root_name(call.func) in _TORCH_NAMES:
        return ops.find_op(f"torch.{name}") or ops.find_op(f"torch.nn.functional.{name}")
    return None


def is_tensor_method_call(call: ast.Call) -> bool:
    """`x.relu()` is one. `torch.relu(x)`, `self.relu(x)` and `model.relu(x)` are not."""
    if not isinstance(call.func, ast.Attribute):
        return False
    op = ops.find_op(f"torch.Tensor.{call.func.attr}")
    receiver = call.func.value
    while isinstance(receiver, ast.Attribute):
        receiver = receiver.value
    is_namespace = getattr(receiver, "id", "") in (*_TORCH_NAMES, "nn")
    is_layer = getattr(call.func.value, "id", "") == "self"
    is_unary = call.func.attr.removesuffix("_") in ("relu", "sigmoid", "tanh")
    return op is not None and not (is_namespace or is_layer or (is_unary and call.args))


def find_root_name(node: ast.expr) -> str | None:
    """The `x` of `x[i].view(-1).data`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else None


def is_tensor_index(index: ast.expr) -> bool:
    """Whether `index` is invalid for a list or dict, so that an assignment copies its value."""
    return isinstance(index, ast.Tuple | ast.Compare) or getattr(index, "value", None) is ...


def yields_disjoint_items(loop: ast.For | ast.While) -> bool:
    """A tuple or list literal may repeat a tensor. The interpreter checks other iterables."""
    return not isinstance(getattr(loop, "iter", None), ast.Tuple | ast.List)


def are_overlapping(first: Region, second: Region) -> bool:
    if first[0] != second[0]:
        return False
    for one, other in zip(first[1:], second[1:], strict=False):
        if isinstance(one, _Slice) and isinstance(other, _Slice):
            if one.source == other.source and are_disjoint(one.intervals, other.intervals):
                return False
        elif one == other == _ANY_PART:
            continue  # only slices follow it, which are compared if they have the same source
        if one != other:
            is_keyed = not any(
                isinstance(s, _Slice) or s in (_ANY_PART, _SPLIT) for s in (one, other)
            )
            return not is_keyed or one[0] != other[0]  # type: ignore[index]
    return True


def _extend_regions(regions: Regions, selector: tuple[object, object]) -> Regions:
    return frozenset(
        region
        if len(region) > LIMITS.max_region_depth
        or (_ANY_PART in region and not (isinstance(selector, _Slice) and region[-1] == _ANY_PART))
        else (*region, selector)
        for region in regions
    )


def create_view(regions: Regions) -> Regions:
    return _extend_regions(regions, _ANY_PART)


def split_regions(regions: Regions) -> Regions:
    """The regions of a split's result, whose outputs `select_part` distinguishes."""
    return frozenset((*region, _SPLIT) for region in regions)


def select_part(regions: Regions, target: ast.expr, index: int) -> Regions:
    """The regions of element `index` of a value that is unpacked into `target`."""
    splits = {region for region in regions if region[-1] == _SPLIT}
    parts = {(*region[:-1], (target, index)) for region in splits}
    return _extend_regions(regions - splits, (target, index)) | parts


def select_attribute(regions: Regions, name: str) -> Regions:
    return _extend_regions(regions, _ANY_PART if name in _VIEW_ATTRIBUTES else ("attribute", name))


def select_index(regions: Regions, node: ast.Subscript) -> Regions:
    """The regions of `node`. Empty if only the type of its index shows it to be a view."""
    index = node.slice
    if isinstance(index, ast.Constant) and type(index.value) in (int, str):
        return _extend_regions(regions, ("index", index.value))
    parts = index.elts if isinstance(index, ast.Tuple) else [index]
    is_basic = all(isinstance(part, ast.Slice | ast.Constant | ast.UnaryOp) for part in parts)
    is_basic &= not any(isinstance(getattr(part, "op", None), ast.Invert) for part in parts)
    if not is_basic:
        return frozenset()
    ranges = [_parse_range(part) for part in parts if getattr(part, "value", 0) is not None]
    selector = _Slice(ast.dump(node.value), tuple(create_intervals(ranges)))
    return _extend_regions(regions, selector) if selector.intervals else create_view(regions)


def _parse_range(part: ast.expr) -> Range | EllipsisType:
    if isinstance(part, ast.Slice):
        start, stop = (_parse_bound(n) if n else None for n in (part.lower, part.upper))
        return start, stop
    if getattr(part, "value", None) is ...:
        return ...
    index = _parse_bound(part)
    return create_index_range(index.factor) if index.symbol is None else (None, None)


def _parse_bound(node: ast.expr) -> Bound:
    match node:
        case ast.Constant(int(value)):
            return Bound(value)
        case ast.UnaryOp(ast.USub(), operand):
            return _parse_bound(operand).scale_by(-1)
        case ast.BinOp(ast.Constant(int(factor)), ast.Mult(), operand):
            return _parse_bound(operand).scale_by(factor)
        case ast.BinOp(operand, ast.Mult(), ast.Constant(int(factor))):
            return _parse_bound(operand).scale_by(factor)
    return Bound(1, ast.dump(node), is_size=True)
