"""What autocast does to the result dtype of an op or a layer, on every device.

A test checks these lists against the autocast kernels of the installed torch.
"""

from enum import Enum, auto


class AutocastPolicy(Enum):
    IGNORED = auto()  # the result has the promoted dtype of the operands
    LOWERED = auto()  # it has the autocast dtype, unless the first operand is float64
    WIDENED = auto()  # it has the dtype of its operand, or float32 on some devices
    NORMALIZATION = auto()  # the same, whatever the dtype of its weights
    UNKNOWN = auto()


# Their other tensor operands are masks, indices, sizes or fill values.
FIRST_OPERAND_OPS = frozenset(
    {"masked_fill", "gather", "index_select", "repeat", "repeat_interleave", "roll", "tile"}
    | {"new_zeros", "new_ones", "new_empty", "new_full", "new_tensor", "full_like", "dropout"}
)
_IGNORED = FIRST_OPERAND_OPS.union(
    {"add", "sub", "mul", "div", "neg", "abs", "clone", "mean", "clamp", "max", "min", "__rsub__"},
    {"zeros_like", "ones_like", "empty_like", "rand_like", "randn_like", "flip", "tril", "triu"},
    {"maximum", "minimum", "amax", "amin", "sqrt", "sin", "cos", "erf", "sign", "floor", "round"},
    {"relu", "relu6", "leaky_relu", "elu", "selu", "gelu", "silu", "mish", "sigmoid", "tanh"},
    {"hardswish", "hardsigmoid", "hardtanh", "max_pool2d", "avg_pool2d", "adaptive_avg_pool2d"},
    {"ReLU", "ReLU6", "LeakyReLU", "ELU", "SELU", "GELU", "SiLU", "Mish", "Sigmoid", "Tanh"},
    {"Hardswish", "Hardsigmoid", "Hardtanh", "Dropout", "Dropout1d", "Dropout2d", "Dropout3d"},
    {"MaxPool1d", "MaxPool2d", "AvgPool1d", "AvgPool2d", "AdaptiveAvgPool1d", "AdaptiveAvgPool2d"},
    {"contiguous", "reshape", "flatten", "Flatten"},
)
_LOWERED = {"linear", "matmul", "mm", "bmm", "Linear"} | {
    f"{name}{rank}d"
    for name in ("conv", "conv_transpose", "Conv", "ConvTranspose")
    for rank in "123"
}
_WIDENED = {"softmax", "log_softmax", "Softmax", "LogSoftmax", "exp", "log", "rsqrt", "softplus"}
_NORMALIZATIONS = {"layer_norm", "group_norm", "batch_norm", "LayerNorm", "GroupNorm"} | {
    f"{name}Norm{rank}d" for name in ("Batch", "Instance") for rank in "123"
}
POLICIES = {
    **dict.fromkeys(_IGNORED, AutocastPolicy.IGNORED),
    **dict.fromkeys(_LOWERED, AutocastPolicy.LOWERED),
    **dict.fromkeys(_WIDENED, AutocastPolicy.WIDENED),
    **dict.fromkeys(_NORMALIZATIONS, AutocastPolicy.NORMALIZATION),
}
# Autocast only casts their operands to the widest dtype among them.
PROMOTING_OPS = frozenset({"scatter_add", "index_put", "index_copy", "addcmul", "addcdiv", "atan2"})


def get_autocast_policy(operation: str) -> AutocastPolicy:
    return POLICIES.get(operation, AutocastPolicy.UNKNOWN)
