"""Sample calls for ops that torch's OpInfo database lacks, or covers only with atypical inputs.

A name without a dot stands for the function of that name in every namespace, and for its in-place
form. Calls that one of those rejects are dropped, so one list can serve several signatures.
"""

import numpy
import torch

from tools.op_table.calls import SampleCall, call, create_floats, create_labels, create_mask

x, y, z = create_floats(3, 4), create_floats(3, 4), create_floats(3, 4)
row, square, scalar = create_floats(4), create_floats(4, 4), create_floats()
sequence, image, volume = (
    create_floats(2, 4, 6),
    create_floats(2, 4, 6, 8),
    create_floats(2, 4, 6, 8, 4),
)
_BY_RANK = {1: sequence, 2: image, 3: volume}

_UNARY = [call(x), call(image)]
_ELEMENTWISE = [call(x, y), call(image, create_floats(2, 4, 6, 8))]
_ATTENTION = [create_floats(2, 3, 5, 8) for _ in range(3)]
_STATISTICS = [create_floats(4), create_floats(4)]
_CELL = [create_floats(4, 4), create_floats(4, 4), create_floats(4), create_floats(4)]

_SAMPLES: dict[str, list[SampleCall]] = {
    # Queries, casts and other calls on one tensor.
    """contiguous cpu detach requires_grad share_memory dim ndimension numel nelement tolist numpy
    data_ptr const_data_ptr element_size get_device dim_order storage_offset dense_dim sparse_dim
    is_complex is_conj is_contiguous is_distributed is_floating_point is_inference is_neg is_pinned
    is_shared is_signed is_tensor to_dense dequantize detach_copy zero random normal_ uniform
    exponential cauchy log_normal poisson gumbel_softmax normalize Tensor.clone torch.clone
    alpha_dropout feature_alpha_dropout nuclear_norm norm_except_dim""": [
        *_UNARY,
        call(sequence),
        call(x, 0.5, True),
    ],
    "dropout dropout2d feature_dropout": [call(image, 0.5, True)],
    "dropout1d": [call(sequence)],
    "rrelu": [call(x - 0.5)],
    "dropout3d": [call(volume, 0.5, True)],
    "size stride": [call(x), call(x, 0)],
    "item is_nonzero": [call(scalar)],
    "is_same_size is_set_to type_as result_type binomial gammainc gammaincc": _ELEMENTWISE,
    "to": [call(x, torch.float32), call(x, torch.float64), call(x, y), call(x, "cpu", copy=True)],
    "type": [call(x), call(x, torch.float32), call(x, torch.float64)],
    "as_subclass": [call(x, torch.Tensor)],
    "bernoulli": [call(x), call(x, 0.3), call(x, y)],
    "copy set": [call(x, y), call(image, create_floats(8))],
    "fill": [call(x, 0.5), call(x, scalar)],
    "fill_diagonal": [call(square, 0.5)],
    "apply": [call(x, abs)],
    "map": [call(x, y, max)],
    "resize_as": [call(x, create_floats(5, 4))],
    "nonzero": _UNARY,
    "cat stack": [call([x, y]), call([image, create_floats(2, 4, 6, 8)], 1)],
    "index_select": [call(x, 0, create_labels(5)), call(image, 1, create_labels(3))],
    "scatter": [call(x, 0, create_labels(2, 4), y), call(x, 1, create_labels(3, 1), 0.5)],
    "take_along_dim": [call(x, create_labels(3, 2), 1)],
    "Tensor.lu torch.lu": [call(square)],
    "reshape view": [call(x, (4, 3)), call(image, (2, -1))],
    "reshape_as view_as": [call(x, create_floats(4, 3)), call(image, create_floats(8, 48))],
    "flatten": [call(x), call(image, 1)],
    "squeeze": [call(create_floats(3, 1, 4)), call(create_floats(3, 1, 4), 1)],
    "expand broadcast_to": [call(row, (3, 4)), call(x, (2, 3, 4))],
    "expand_as": [call(row, x)],
    "t": [call(x)],
    "transpose swapaxes swapdims movedim moveaxis": [call(x, 0, 1), call(image, 1, 3)],
    "permute": [call(x, (1, 0)), call(image, (0, 2, 3, 1))],
    "atleast_1d atleast_2d atleast_3d": [call(x), call(row), call(x, y), call([x, y])],
    "meshgrid cartesian_prod broadcast_tensors": [
        call(row),
        call(row, create_floats(4)),
        call(row, create_floats(4), create_floats(4)),
        call([row, create_floats(3)]),
    ],
    "unsafe_split_with_sizes": [call(x, [1, 2])],
    "select_copy": [call(x, 0, 1)],
    "slice_copy": [call(x, 0, 1, 2)],
    "split_copy": [call(x, 2)],
    "vander": [call(row)],
    "slogdet": [call(square)],
    # Factories.
    "tensor as_tensor asarray": [
        call([1.0]),
        call(x),
        call([scalar, create_floats()]),
        call(x, copy=True),
    ],
    "from_numpy": [call(numpy.ones(3))],
    "new new_zeros new_ones new_empty": [call(x, (2, 5))],
    "new_full": [call(x, (2, 5), 0.5)],
    "new_tensor": [call(x, [1.0, 2.0]), call(x, row)],
    """rand randn zeros ones empty eye arange randperm fftfreq rfftfreq bartlett_window
    blackman_window hamming_window hann_window kaiser_window""": [call(4)],
    "torch.range": [call(0, 4)],
    "torch.normal": [call(x, y), call(0.0, 1.0, (3, 4))],
    # Operators.
    "__rsub__ __rtruediv__ __rpow__ __rfloordiv__ __rmod__": [call(x, 2.0), call(x, y)],
    "Tensor.where": [call(x, create_mask(3, 4), y), call(row, create_mask(3, 4), y)],
    "torch.where": [
        call(create_mask(3, 4), x, y),
        call(create_mask(4), x, y),
        call(create_mask(3, 4), 1.0, 0.0),
        call(create_mask(3, 4), x, 0.0),
        call(create_mask(3, 4), 0.0, x),
        call(create_mask(3, 4)),
        call(create_mask(4)),
    ],
    "masked_fill": [call(x, create_mask(3, 4), 0.5), call(image, create_mask(8), 0.5)],
    "clamp clip": [call(x, 0.2, 0.6), call(x, y, z), call(x, y), call(x, None, z)],
    "lerp": [call(x, y, 0.5), call(x, y, z)],
    "Tensor.polygamma": [call(x, 1)],
    "torch.polygamma special.polygamma": [call(1, x)],
    "max min median nanmedian": [*_UNARY, call(x, 1), call(image, 1, True), *_ELEMENTWISE],
    "torch.norm Tensor.norm": [*_UNARY, call(x, 2, 1), call(x, 1), call(x, "nuc")],
    "linalg.norm": [*_UNARY, call(x, None, 1), call(x, 2, 1), call(x, 2), call(row, 2)],
    "linalg.vector_norm linalg.matrix_norm": _UNARY,
    # Products. Unusual shapes make these save a reshaped copy instead of the operand.
    "matmul": [call(x, square), call(sequence, create_floats(2, 6, 5)), call(x, row)],
    "__rmatmul__": [call(square, x)],
    "torch.einsum": [
        call("ij,jk->ik", x, create_floats(4, 5)),
        call("bij,bkj->bik", sequence, create_floats(2, 5, 6)),
        call("ij->i", x),
        call("ij,jk->ik", [x, create_floats(4, 5)]),
        call("ij,jk,kl->il", x, create_floats(4, 5), create_floats(5, 2)),
        call("ij,kl,jk->il", x, create_floats(5, 2), create_floats(4, 5)),
    ],
    "tensordot": [call(x, create_floats(4, 5), 1)],
    "chain_matmul": [call(x, create_floats(4, 5))],
    "cdist": [call(x, create_floats(5, 4)), call(sequence, create_floats(2, 5, 6))],
    "linear": [
        call(x, create_floats(5, 4), create_floats(5)),
        call(sequence, create_floats(5, 6), create_floats(5)),
    ],
    "bilinear": [call(x, y, create_floats(5, 4, 4), create_floats(5))],
    "scaled_dot_product_attention": [
        call(*_ATTENTION),
        call(*_ATTENTION, create_mask(5, 5)),
        call(*_ATTENTION, create_floats(5, 5)),
    ],
    # Layers as functions.
    "pad": [call(image, (1, 1, 1, 1)), call(sequence, (1, 2))],
    "interpolate upsample": [
        call(image, scale_factor=2.0),
        call(image, (5, 5), mode="bilinear"),
        call(image, (5, 5), mode="bicubic"),
    ],
    "functional.batch_norm functional.instance_norm": [
        call(image, *statistics, *affine)
        for statistics in (_STATISTICS, (None, None))
        for affine in ((row, create_floats(4)), ())
    ],
    "torch.batch_norm": [call(image, row, create_floats(4), *_STATISTICS, True, 0.1, 1e-5, False)],
    "group_norm": [call(image, 2, row, create_floats(4)), call(image, 2)],
    "layer_norm": [call(x, (4,), row, create_floats(4)), call(x, (4,))],
    "rms_norm": [call(x, (4,), row)],
    "prelu": [call(image, row)],
    "functional.embedding": [call(create_labels(3, 5), x), call(create_labels(5), x)],
    "functional.embedding_bag": [
        call(create_labels(3, 5), x),
        call(create_labels(5), x, torch.tensor([0, 2])),
    ],
    "torch.embedding": [call(x, create_labels(3, 5))],
    "embedding_renorm": [call(x, create_labels(5), 0.5, 2.0)],
    "fold": [call(create_floats(2, 8, 9), (4, 4), 2)],
    "affine_grid": [call(create_floats(2, 2, 3), [2, 3, 4, 5], False)],
    "rnn_tanh_cell rnn_relu_cell": [call(x, y, *_CELL)],
    "cosine_similarity pairwise_distance": [call(x, y)],
    "cross_entropy nll_loss": [
        call(x, create_labels(3), row),
        call(image, create_labels(2, 6, 8), row),
        call(x, y, row),
    ],
    "mse_loss l1_loss smooth_l1_loss huber_loss kl_div soft_margin_loss": _ELEMENTWISE,
    "binary_cross_entropy": [call(x, y, z)],
    "binary_cross_entropy_with_logits": [call(x, y, z), call(x, y, z, pos_weight=row)],
    # einops.
    "einops.rearrange": [call(image, "b c h w -> b (c h w)"), call(image, "b c h w -> c (b h w)")],
    "einops.repeat": [call(x, "a b -> a b 2"), call(x, "a b -> (a 2) b")],
    "einops.reduce": [call(image, "b c h w -> b c", "sum")],
    "einops.einsum": [
        call(x, "i j -> i"),
        call(x, create_floats(4, 5), "i j, j k -> i k"),
        call(x, create_floats(4, 5), create_floats(5, 2), "i j, j k, k l -> i l"),
        call(x, create_floats(5, 2), create_floats(4, 5), "i j, k l, j k -> i l"),
    ],
}
for _rank, _input in _BY_RANK.items():
    _kernel = create_floats(4, 4, *[3] * _rank)
    _SAMPLES |= {
        f"conv{_rank}d conv_transpose{_rank}d": [call(_input, _kernel, row)],
        f"avg_pool{_rank}d max_pool{_rank}d max_pool{_rank}d_with_indices": [call(_input, 2)],
        f"lp_pool{_rank}d": [call(_input, 2.0, 2)],
        f"adaptive_avg_pool{_rank}d adaptive_max_pool{_rank}d": [call(_input, 2)],
    }

_BY_NAME = {name: samples for names, samples in _SAMPLES.items() for name in names.split()}
_INITIALIZERS = [call(x), call(sequence), call(x, 0.5)]
_LISTS = [[create_floats(3, 4), create_floats(3, 4)] for _ in range(3)]
_FOREACH = [
    *(call(*_LISTS[:count]) for count in (1, 2, 3)),
    call(_LISTS[0], 0.5),
    call(_LISTS[0], scalar),
    call(*_LISTS[:2], 0.5),
    call(0.5, _LISTS[0]),  # pow with a scalar base
    call(_LISTS[0], [create_floats(4, 5), create_floats(4, 5)]),  # mm
]


def get_handwritten_samples(qualified: str) -> list[SampleCall] | None:
    """Return the samples for the op `qualified`, or None to use OpInfo's."""
    if qualified.startswith("torch.nn.init."):
        return _INITIALIZERS
    if qualified.startswith("torch._foreach_"):
        return _FOREACH
    *_, namespace, name = qualified.split(".")
    for spelling in (name, name.removesuffix("_")):
        for key in (f"{namespace}.{spelling}", spelling):
            if key in _BY_NAME:
                return _BY_NAME[key]
    return None
