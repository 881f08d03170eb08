"""Hand-written corrections for what probing on one CPU cannot measure."""

from typing import Any

from inplace_fix_analysis.ops import Alias, DType
from tools.op_table.probe import Case
from tools.op_table.signatures import MergedSignature

NOT_OPS = frozenset(
    {
        "assert_int_or_pair",
        "boolean_dispatch",
        "calculate_gain",
        "handle_torch_function",
        "has_torch_function",
        "has_torch_function_unary",
        "has_torch_function_variadic",
    }
)
"""Helpers that happen to be public in a namespace of ops."""

PYTHON_OPS = ("from_dlpack", "is_tensor", "lobpcg", "svd_lowrank")
"""Tensor functions of `torch` that come neither from ATen nor from `torch.functional`."""

EQUIVALENT_OPS = {
    f"torch.Tensor.{name}": "torch.Tensor.cpu"
    for name in ("cuda", "ipu", "mtia", "xpu", "pin_memory")
}

# `bernoulli_()` draws with p = 0.5 and `bernoulli()` with p = self; `resize` cannot grow.
WITHOUT_OUT_OF_PLACE = frozenset(
    {"torch.Tensor.bernoulli_", "torch.Tensor.resize_", "torch.Tensor.resize_as_"}
)

# Methods that are bound by hand and have no schema, or another one.
_PARAMETERS = {
    "torch.Tensor.to": "input dtype|device|other non_blocking copy",
    "torch.Tensor.type": "input dtype non_blocking",
    "torch.Tensor.new_tensor": "input data",
    "torch.Tensor.view": "input size",
    "torch.Tensor.size": "input dim",
    "torch.Tensor.stride": "input dim",
    "torch.Tensor.copy_": "input other|src non_blocking",
    "torch.Tensor.requires_grad_": "input requires_grad",
    "torch.tensor": "data",
    "torch.as_tensor": "data dtype device",
    "torch.asarray": "obj",
}
_KEYWORDS = {
    "torch.nonzero": "as_tuple",
    "torch.Tensor.nonzero": "as_tuple",
    "torch.asarray": "copy",
}

# Whether these copy depends on a device, dtype or layout that the samples hold fixed.
_SELF_OR_COPY = """
    to type type_as cpu float double half bfloat16 long int short char byte bool cfloat cdouble
    chalf as_tensor asarray to_dense conj conj_physical real resolve_conj resolve_neg sum_to_size
"""
# Without a tensor argument, these take their dtype from the argument values.
_DTYPE_FROM_VALUES = "tensor as_tensor asarray from_numpy arange full"
# Their samples keep the first tensor's shape, but other calls do not.
_SHAPE_VARIES = "scaled_dot_product_attention atleast_1d rnn_relu_cell rnn_tanh_cell"
_NO_TENSOR_RESULT = """
    backward register_hook register_post_accumulate_grad_hook retain_grad record_stream reinforce
    storage storage_type untyped_storage qscheme
"""


def complete_signature(name: str, signature: MergedSignature) -> None:
    if name in _PARAMETERS:
        signature.positions = {
            parameter: position
            for position, names in enumerate(_PARAMETERS[name].split())
            for parameter in names.split("|")
        }
        signature.names = set(signature.positions)
    if name in _KEYWORDS:
        signature.names.add(_KEYWORDS[name])
        signature.defaults[_KEYWORDS[name]] = False


def correct_cases(name: str, cases: list[Case]) -> None:
    namespace, _, short_name = name.rpartition(".")
    for case in cases:
        on_tensor = "0" in case.get("tensors", "").split() and "outputs" in case
        always_copies = case.get("when", {}).get("copy") is True
        if short_name in _SELF_OR_COPY.split() and on_tensor and not always_copies:
            case["alias"] = Alias.SELF_OR_COPY.value
        if short_name == "where" and namespace == "torch" and "saves" in case:
            # The first tensor is the condition, which promotes to anything.
            case["outputs"] = DType.PROMOTED.value
        if short_name in ("type_as", "to") and case.get("tensors") == "0 1":
            case["outputs"] = DType.OTHER.value
        if short_name in _DTYPE_FROM_VALUES.split() and "tensors" not in case:
            case["outputs"] = f"!{DType.OTHER.value}"
        if short_name in _SHAPE_VARIES.split():
            case.pop("shape", None)


def create_unprobed_entry(name: str, signature: MergedSignature) -> dict[str, Any]:
    """The entry lists no saves: `resolve_effects` assumes that any tensor may be saved."""
    short_name = name.rpartition(".")[2]
    case: Case = {}
    if signature.result_count and short_name not in _NO_TENSOR_RESULT.split():
        case["outputs"] = " ".join([DType.OTHER.value] * signature.result_count)
        if signature.returns_list:
            case["variadic"] = True
    if short_name.endswith("_") and not short_name.endswith("__"):
        case |= {"alias": Alias.VIEW.value, "writes": "0"}
    return {"probed": "no", "operands": "*", "cases": [case]}
