"""Finds the rule behind a result's dtype by repeating a call in other dtypes."""

import torch
from torch import Tensor

from inplace_fix_analysis.ops import DType
from tools.op_table.calls import (
    Function,
    RejectedCallError,
    SampleCall,
    clone_arguments,
    flatten_tensors,
    invoke_sample,
    iterate_tensors,
    map_tensors,
)
from tools.op_table.signatures import MergedSignature

_FACTORY_DTYPES = {torch.float32: DType.FLOAT, torch.int64: DType.LONG}
_WIDER_DTYPES = {torch.float32: torch.float64, torch.int32: torch.int64}


def widen_operands(sample: SampleCall) -> SampleCall:
    """Cast the first tensor to 32 bits, and the other tensors of its dtype to 64 bits."""
    first = next(iterate_tensors(sample))
    narrow = torch.float32 if first.is_floating_point() else torch.int32

    def convert_tensor(tensor: Tensor) -> Tensor:
        if tensor.dtype != first.dtype or tensor.dtype is torch.bool:
            return tensor
        if tensor is first:
            return tensor.to(narrow)
        # Zero-dimensional tensors take no part in promotion.
        return tensor.reshape(tensor.shape or 1).to(_WIDER_DTYPES[narrow])

    return map_tensors(sample, convert_tensor)


def infer_dtype_rules(
    function: Function, signature: MergedSignature, sample: SampleCall
) -> tuple[list[DType], DType | None]:
    """Return each result's rule, and the first result's rule for integer tensors if it differs."""
    output_dtypes = _get_output_dtypes(function, sample)
    first = next(iterate_tensors(sample), None)
    if first is None:
        return [_FACTORY_DTYPES.get(dtype, DType.OTHER) for dtype in output_dtypes], None

    source = first.dtype
    other = torch.float64 if source.is_floating_point else torch.int32
    recast = _get_output_dtypes(function, _cast_tensors(sample, source, other))
    widened = _get_output_dtypes(function, widen_operands(sample))
    integers = _cast_tensors(sample, source, torch.int32)
    from_integers = _get_output_dtypes(function, _replace_scalars(integers, signature, 2))
    from_fractions = _get_output_dtypes(function, _replace_scalars(integers, signature, 2.5))

    rules = []
    integer_rule = None
    for index, dtype in enumerate(output_dtypes):
        if recast[index : index + 1] == [other] and dtype == source:
            integer = from_integers[index : index + 1]
            if widened[index : index + 1] in ([torch.float64], [torch.int64]):
                rule = DType.PROMOTED
            elif integer == [torch.float32]:
                rule = DType.FLOAT
            elif from_fractions[index : index + 1] == [torch.float32]:
                rule = DType.PROMOTED
            else:
                rule = DType.SAME
            if index == 0 and integer == [torch.int64]:
                integer_rule = DType.LONG
            elif index == 0 and integer == [torch.float32] and rule is DType.PROMOTED:
                integer_rule = DType.FLOAT
        elif dtype == torch.bool:
            rule = DType.BOOL
        elif dtype == torch.int64:
            rule = DType.LONG
        else:
            rule = DType.SAME if dtype == source and not recast else DType.OTHER
        rules.append(rule)
    return rules, integer_rule


def _get_output_dtypes(function: Function, sample: SampleCall) -> list[torch.dtype]:
    try:
        return [
            output.dtype
            for output in flatten_tensors(invoke_sample(function, clone_arguments(sample)))
        ]
    except RejectedCallError:
        return []


def _cast_tensors(sample: SampleCall, source: torch.dtype, target: torch.dtype) -> SampleCall:
    def convert_tensor(tensor: Tensor) -> Tensor:
        if tensor.dtype != source:
            return tensor
        if source.is_floating_point and not target.is_floating_point:
            tensor = tensor.abs().clamp(1, 9)  # no integer division by zero
        return tensor.to(target)

    return map_tensors(sample, convert_tensor)


def _replace_scalars(sample: SampleCall, signature: MergedSignature, scalar: float) -> SampleCall:
    """Substitute `scalar` for each number in a slot that also accepts a tensor."""
    return {
        key: scalar
        if type(value) in (int, float) and signature.get_slot(key) in signature.operands
        else value
        for key, value in sample.items()
    }
