"""For each layer, the constructor arguments that it requires and inputs for its forward."""

from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import nn

from tools.op_table.calls import create_floats, create_labels, create_mask

Inputs = list[tuple[object, ...]]

x, y, z = create_floats(3, 4), create_floats(3, 4), create_floats(3, 4)
image = create_floats(2, 4, 6, 8)
# Batch and length are equal, so that one input serves both settings of batch_first.
tokens, memory, values = create_floats(3, 3, 4), create_floats(3, 3, 4), create_floats(3, 3, 4)
signs = create_labels(3) * 2.0 - 1

_RECURRENT = {"input_size": 4, "hidden_size": 5}
_TRANSFORMER: dict[str, Any] = {"d_model": 4, "nhead": 2, "dim_feedforward": 6}
_STATES = [(create_floats(count, 3, 5), create_floats(count, 3, 5)) for count in (1, 2)]

# The first matching pattern is used.
_SAMPLES: dict[str, tuple[dict[str, Any], Inputs]] = {
    "Linear": ({"in_features": 4, "out_features": 5}, [(x,), (tokens,)]),
    "LazyLinear": ({"out_features": 5}, [(x,)]),
    "Bilinear": ({"in1_features": 4, "in2_features": 4, "out_features": 5}, [(x, y)]),
    "Embedding*": ({"num_embeddings": 3, "embedding_dim": 4}, [(create_labels(3, 5),)]),
    "GroupNorm": ({"num_groups": 2, "num_channels": 4}, [(image,)]),
    "LayerNorm RMSNorm": ({"normalized_shape": 4}, [(x,), (tokens,)]),
    "LocalResponseNorm CrossMapLRN2d": ({"size": 2}, [(image,)]),
    "SyncBatchNorm": ({"num_features": 4}, [(image,)]),
    "RReLU": ({}, [(x - 0.5,)]),
    "Threshold": ({"threshold": 0.5, "value": 0.0}, [(x,)]),
    "ChannelShuffle": ({"groups": 2}, [(image,)]),
    "PixelShuffle": ({"upscale_factor": 2}, [(image,)]),
    "PixelUnshuffle": ({"downscale_factor": 2}, [(image,)]),
    "Upsampl*": ({"scale_factor": 2.0}, [(image,)]),
    "Unflatten": ({"dim": 1, "unflattened_size": (2, 2)}, [(image,)]),
    "Unfold": ({"kernel_size": 2}, [(image,)]),
    "Fold": ({"output_size": (4, 4), "kernel_size": 2}, [(create_floats(2, 8, 9),)]),
    "RNN GRU": (_RECURRENT, [(tokens,), *((tokens, state[0]) for state in _STATES)]),
    "LSTM": (_RECURRENT, [(tokens,), *((tokens, state) for state in _STATES)]),
    "RNNCell GRUCell": (_RECURRENT, [(x,), (x, create_floats(3, 5))]),
    "LSTMCell": (_RECURRENT, [(x,), (x, (create_floats(3, 5), create_floats(3, 5)))]),
    "MultiheadAttention": (
        {"embed_dim": 4, "num_heads": 2},
        [(tokens, memory, values), (tokens, memory, values, create_mask(3, 3))],
    ),
    "TransformerEncoderLayer": (_TRANSFORMER, [(tokens,)]),
    "TransformerDecoderLayer": (_TRANSFORMER, [(tokens, memory)]),
    "TransformerEncoder": (
        {"encoder_layer": nn.TransformerEncoderLayer(**_TRANSFORMER), "num_layers": 1},
        [(tokens,)],
    ),
    "TransformerDecoder": (
        {"decoder_layer": nn.TransformerDecoderLayer(**_TRANSFORMER), "num_layers": 1},
        [(tokens, memory)],
    ),
    "Transformer": (
        {**_TRANSFORMER, "num_encoder_layers": 1, "num_decoder_layers": 1},
        [(tokens, memory), (tokens, create_floats(5, 3, 4)), (tokens, create_floats(3, 5, 4))],
    ),
    "CrossEntropyLoss NLLLoss NLLLoss2d": (
        {},
        [(x, create_labels(3)), (image, create_labels(2, 6, 8)), (x, y)],
    ),
    "LinearCrossEntropyLoss": ({"in_features": 4, "num_classes": 5}, [(x, create_labels(3))]),
    "AdaptiveLogSoftmaxWithLoss": (
        {"in_features": 4, "n_classes": 4, "cutoffs": [2]},
        [(x, torch.tensor([0, 1, 3]))],
    ),
    "MultiMarginLoss": ({}, [(x, create_labels(3))]),
    "MultiLabelMarginLoss": ({}, [(x, create_labels(3, 4))]),
    "CosineEmbeddingLoss": ({}, [(x, y, signs)]),
    "CTCLoss": (
        {},
        [
            (tokens, create_labels(3, 1) + 1, torch.full((3,), 3), torch.full((3,), 1)),
            (tokens, create_labels(3, 1) + 1, (3, 3, 3), (1, 1, 1)),
        ],
    ),
    "GaussianNLLLoss MarginRankingLoss Triplet*": ({}, [(x, y, z)]),
    "*Loss CosineSimilarity PairwiseDistance": ({}, [(x, y)]),
    "Rearrange": ({"pattern": "b c h w -> b (c h w)"}, [(image,)]),
    "Reduce": ({"pattern": "b c h w -> b c"}, [(image,)]),
}
for _rank, _input in enumerate(
    [create_floats(2, 4, 6), image, create_floats(2, 4, 6, 8, 4)], start=1
):
    _inputs: Inputs = [(_input,)]
    _SAMPLES |= {
        f"LazyConv*{_rank}d": ({"out_channels": 5, "kernel_size": 3, "padding": 1}, _inputs),
        f"Conv*{_rank}d": (
            {"in_channels": 4, "out_channels": 5, "kernel_size": 3, "padding": 1},
            _inputs,
        ),
        f"Lazy*Norm{_rank}d Dropout{_rank}d": ({}, _inputs),
        f"*Norm{_rank}d": ({"num_features": 4}, _inputs),
        f"Adaptive*Pool{_rank}d": ({"output_size": 2}, _inputs),
        f"FractionalMaxPool{_rank}d": ({"kernel_size": 2, "output_size": 2}, _inputs),
        f"LPPool{_rank}d": ({"norm_type": 2.0, "kernel_size": 2}, _inputs),
        f"*Pool{_rank}d": ({"kernel_size": 2}, _inputs),
        f"MaxUnpool{_rank}d": ({"kernel_size": 2}, [(_input, create_labels(*_input.shape))]),
        f"ConstantPad{_rank}d": ({"padding": 1, "value": 0.0}, _inputs),
        f"*Pad{_rank}d": ({"padding": 1}, _inputs),
    }


def get_layer_samples(name: str) -> tuple[dict[str, Any], Inputs]:
    for patterns, samples in _SAMPLES.items():
        if any(fnmatchcase(name, pattern) for pattern in patterns.split()):
            return samples
    return {}, [(image,)]
