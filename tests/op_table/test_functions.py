"""The known facts about functions and tensor methods."""

import pytest

from inplace_fix_analysis.ops import (
    OUT,
    Alias,
    DType,
    Key,
    Output,
    Saves,
    Shape,
    find_op,
    is_array_method,
    is_tensor_only_method,
)

from .lookup import NUMBER, TS, UNKNOWN, T, get_always_saved, get_op, resolve_call, resolve_forward

SAVES_OUTPUT = "relu sigmoid tanh exp expm1 sqrt rsqrt reciprocal tan softmax log_softmax inverse"
SAVES_INPUT = """
    log sin abs square clamp var F.gelu F.silu F.mish F.elu F.selu F.leaky_relu F.relu6 F.hardtanh
    F.hardswish F.softplus F.glu F.normalize F.group_norm F.layer_norm F.rms_norm F.instance_norm
    F.batch_norm F.max_pool2d F.avg_pool2d special.bessel_j0
"""
SAVES_BOTH = "norm linalg.norm std prod cumprod logsumexp max amax special.bessel_j1"
SAVES_NEITHER = """
    neg sum mean cumsum clone x.float x.half x.to flip roll x.repeat tril round F.dropout F.pad
    F.interpolate combinations
"""


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        (name, saved)
        for names, saved in [
            (SAVES_OUTPUT, (OUT,)),
            (SAVES_INPUT, (0,)),
            (SAVES_BOTH, (0, OUT)),
            (SAVES_NEITHER, ()),
        ]
        for name in names.split()
    ],
)
def test_saves_of_unary_ops(name: str, saved: tuple[Key, ...]) -> None:
    assert resolve_call(name, T).saves == {0: Saves(saved, ())}
    if find_op(f"torch.Tensor.{name}"):
        assert resolve_call(f"x.{name}", T).saves == {0: Saves(saved, ())}


@pytest.mark.parametrize(
    ("name", "for_first", "for_second"),
    [
        *((name, {1}, {0}) for name in ["x.mul", "x.matmul", "bmm", "F.linear"]),
        ("x.div", {1}, {0, 1}),
        *(
            (name, {0, 1}, {0, 1})
            for name in ["F.conv2d", "maximum", "max", "F.mse_loss", "F.binary_cross_entropy"]
        ),
        ("x.pow", {0, 1, OUT}, {0, 1, OUT}),
        ("cdist", {0, 1, OUT}, {0, 1, OUT}),
        ("x.add", set(), set()),
        ("F.l1_loss", set(), set()),
        ("x.mul_", {1}, set()),
    ],
)
def test_saves_depend_on_which_operand_needs_grad(
    name: str, for_first: set[Key], for_second: set[Key]
) -> None:
    effects = resolve_call(name, T, T)
    assert (get_always_saved(effects, 0), get_always_saved(effects, 1)) == (for_first, for_second)


@pytest.mark.parametrize(
    ("name", "args", "saved"),
    [
        ("x.pow", (T, 2), {0}),
        ("x.__rpow__", (T, 2), {0, OUT}),
        ("x.__rtruediv__", (T, 1), set()),
        ("x.mul", (T, NUMBER), set()),
        ("x.div", (T, 2.0), set()),
        ("cat", (TS, 1), set()),
        ("einsum", ("ij,jk", T, T), {1, 2}),
        ("einops.einsum", (T, T, "i j, j k -> i k"), {0, 1}),
        ("einops.reduce", (T, "a b -> a", "max"), {0, OUT}),
        ("einops.reduce", (T, "a b -> a", "mean"), set()),
        ("gather", (T, 1, T), {0, 2}),
        ("masked_select", (T, T), {0, 1}),
        ("index_select", (T, 0, T), {2}),
        ("x.masked_fill", (T, T, 0), {1}),
        ("x.scatter_", (T, 1, T, 0.0), {2}),
        ("where", (T, T, T), {0}),
        ("x.where", (T, T, T), {1}),
        ("F.embedding", (T, T), {0}),
        ("F.cross_entropy", (T, T), {1}),
        ("F.pad", (T, UNKNOWN, "reflect"), {0}),
        ("F.pad", (T, UNKNOWN, "replicate"), {0}),
        ("F.scaled_dot_product_attention", (T, T, T), {0, 1, 2, OUT}),
        ("F.adaptive_avg_pool2d", (T, 1), set()),
        ("F.adaptive_avg_pool2d", (T, 7), {0}),
    ],
)
def test_saves_of_overloads(name: str, args: tuple[object, ...], saved: set[Key]) -> None:
    assert get_always_saved(resolve_call(name, *args)) == saved


def test_unknown_options_save_only_sometimes() -> None:
    assert resolve_call("F.pad", T, UNKNOWN, mode=UNKNOWN).saves[0] == Saves((), (0,))
    assert resolve_call("F.adaptive_avg_pool2d", T, UNKNOWN).saves[0] == Saves((), (0,))


def test_unprobed_op_saves_only_sometimes() -> None:
    effects = resolve_call("cudnn_convolution", T, T)
    assert effects.saves == dict.fromkeys((0, 1), Saves((), (0, 1, OUT)))
    assert effects.outputs == (Output(True, DType.OTHER),)


def test_keys_are_those_the_caller_used() -> None:
    assert get_always_saved(resolve_call("F.cross_entropy", T, target=T), 0) == {"target"}
    assert get_always_saved(resolve_call("F.linear", weight=T, input=T), "weight") == {"input"}
    assert resolve_call("F.relu", input=T, inplace=True).writes == "input"


def test_tensor_passed_as_a_number_is_not_an_operand() -> None:
    assert resolve_call("x.view", T, T, -1) == resolve_call("x.view", T, 2, -1)


@pytest.mark.parametrize("name", ["x.max", "min", "sort", "topk"])
def test_reductions_with_indices_save_only_those(name: str) -> None:
    effects = resolve_call(name, T, 1)
    assert effects.fields == ("values", "indices")
    assert effects.outputs == (Output(True, DType.SAME), Output(False, DType.LONG))
    assert (get_always_saved(effects), effects.saved_outputs) == ({OUT}, (1,))


def test_overloads_of_max() -> None:
    assert len(resolve_call("max", T).outputs) == 1
    assert (
        resolve_call("max", T, axis=-1)
        == resolve_call("max", T, dim=NUMBER)
        == resolve_call("max", T, 0)
    )
    assert resolve_call("max", T, other=T).shape is Shape.BROADCAST


ALIASES = {
    Alias.SELF_OR_COPY: "x.to x.cpu x.cuda x.float x.long x.contiguous as_tensor asarray conj real",
    Alias.VIEW_OR_COPY: "x.reshape flatten ravel einops.rearrange einops.repeat",
    Alias.VIEW: "x.view squeeze unsqueeze diagonal x.unfold narrow positive atleast_2d x.add_",
    Alias.SPLIT: "chunk x.split unbind",
    Alias.VIEWS: "tensor_split meshgrid broadcast_tensors",
    Alias.EXPAND: "x.expand broadcast_to",
    Alias.PERMUTE: "x.t transpose permute movedim swapaxes",
    Alias.DETACH: "x.detach",
    Alias.NONE: "x.clone x.repeat F.pad F.interpolate flip diag tensor",
}


@pytest.mark.parametrize(
    ("name", "alias"), [(name, alias) for alias in ALIASES for name in ALIASES[alias].split()]
)
def test_aliases(name: str, alias: Alias) -> None:
    effects = resolve_call(name, T)
    assert effects.alias is alias
    assert effects.variadic == (alias in (Alias.SPLIT, Alias.VIEWS))


@pytest.mark.parametrize(
    ("options", "alias", "writes"),
    [
        ({}, Alias.NONE, None),
        ({"training": False}, Alias.VIEW, None),
        ({"p": 0.0}, Alias.VIEW, None),
        ({"training": UNKNOWN}, Alias.SELF_OR_COPY, None),
        ({"p": NUMBER, "inplace": True}, Alias.VIEW, 0),
        ({"training": UNKNOWN, "inplace": True}, Alias.VIEW, 0),
        ({"training": False, "inplace": True}, Alias.VIEW, None),
        ({"inplace": UNKNOWN}, Alias.SELF_OR_COPY, None),
    ],
)
def test_dropout(options: dict[str, object], alias: Alias, writes: Key | None) -> None:
    effects = resolve_call("F.dropout", T, **options)
    assert (effects.alias, effects.writes) == (alias, writes)


def test_writes() -> None:
    for name in ["x.add_", "relu_", "x.t_", "x.zero_", "x.copy_", "nn.init.normal_"]:
        assert resolve_call(name, T).writes == 0
    for name in ["x.detach_", "x.requires_grad_", "x.share_memory_", "F.relu"]:
        assert resolve_call(name, T).writes is None
    assert resolve_call("_foreach_add_", TS, TS).writes == 0
    assert resolve_call("relu_", UNKNOWN).writes == 0
    assert resolve_call("F.batch_norm", T, T, T, training=True).writes is None
    assert resolve_call("F.embedding", T, T, max_norm=1.0).writes == 1


@pytest.mark.parametrize("name", ["F.leaky_relu", "F.elu", "F.celu"])
def test_in_place_form_saves_its_output_instead(name: str) -> None:
    effects = resolve_call(name, T, 0.1, True)
    assert (effects.writes, get_always_saved(effects)) == (0, {OUT})
    assert get_op(name).get_position("inplace") == 2


def test_private_copy() -> None:
    assert resolve_call("x.mul_", T, T).private_copy == (1,)
    assert resolve_call("x.mul_", T, 2).private_copy == ()
    assert resolve_call("x.sin_", T).private_copy == (0,)
    assert resolve_forward("SiLU", inplace=True).private_copy == (0,)


@pytest.mark.parametrize(
    ("name", "args", "dtype", "shape"),
    [
        ("x.add", (T, T), DType.PROMOTED, Shape.BROADCAST),
        ("x.add_", (T, T), DType.SAME, Shape.SAME),
        ("x.lt", (T, 0), DType.BOOL, Shape.SAME),
        ("exp", (T,), DType.FLOAT, Shape.SAME),
        ("argmax", (T,), DType.LONG, Shape.OTHER),
        ("matmul", (T, T), DType.SAME, Shape.OTHER),
        ("index_select", (T, 0, T), DType.SAME, Shape.OTHER),
        ("stack", (TS,), DType.PROMOTED, Shape.OTHER),
        ("x.view", (T, UNKNOWN), DType.SAME, Shape.OTHER),
        ("x.half", (T,), DType.OTHER, Shape.SAME),
        ("zeros_like", (T,), DType.SAME, Shape.SAME),
        ("zeros", (3,), DType.FLOAT, Shape.OTHER),
        ("randperm", (3,), DType.LONG, Shape.OTHER),
        ("arange", (NUMBER,), DType.OTHER, Shape.OTHER),
    ],
)
def test_dtype_and_shape(name: str, args: tuple[object, ...], dtype: DType, shape: Shape) -> None:
    effects = resolve_call(name, *args)
    assert (effects.outputs[0].dtype, effects.shape) == (dtype, shape)


def test_dtype_exceptions() -> None:
    assert resolve_call("x.sum", T, dtype=UNKNOWN).outputs[0].dtype is DType.OTHER
    assert resolve_call("x.sum", T).integer_dtype is DType.LONG
    assert resolve_call("x.div", T, T).integer_dtype is DType.FLOAT


@pytest.mark.parametrize("name", ["item", "size", "dim", "tolist", "equal", "numpy", "backward"])
def test_non_tensor_results(name: str) -> None:
    assert resolve_call(f"x.{name}", T).outputs == ()


def test_random() -> None:
    assert all(resolve_call(name, T).random for name in ["x.normal_", "rand_like", "F.dropout"])
    assert not resolve_call("F.dropout", T, training=False).random
    assert not resolve_call("x.exp", T).random


@pytest.mark.parametrize(
    ("field", "value", "names"),
    [
        ("keeps_dtype", True, "add_ masked_fill_"),
        ("keeps_dtype", False, "eq_ lt_ logical_and_ logical_not_"),
        ("promotes", True, "add_ mul_ div_ pow_ clamp_ bitwise_or_"),
        ("promotes", False, "relu_ masked_fill_ scatter_"),
        ("keeps_strides", True, "add_ relu_ clamp_"),
        (
            "keeps_strides",
            False,
            "masked_fill_ masked_scatter_ tril_ triu_ cumsum_ cumprod_ scatter_ scatter_add_ "
            "index_add_ index_copy_ addmm_ baddbmm_ renorm_",
        ),
        ("lowered_by_autocast", True, "addmm_ exp_ pow_ log_ cumsum_ square_"),
        ("lowered_by_autocast", False, "add_ mul_ relu_ sigmoid_"),
    ],
)
def test_out_of_place_variant_properties(field: str, value: bool, names: str) -> None:
    for name in names.split():
        variant = get_op(f"x.{name}").out_of_place
        assert variant is not None and variant.name == f"torch.Tensor.{name[:-1]}"
        assert getattr(variant, field) is value, name


@pytest.mark.parametrize(
    "name", ["copy_", "fill_", "zero_", "normal_", "bernoulli_", "requires_grad_", "resize_", "add"]
)
def test_ops_without_out_of_place_variant(name: str) -> None:
    assert get_op(f"x.{name}").out_of_place is None


def test_method_names() -> None:
    assert all(map(is_tensor_only_method, ["detach", "unsqueeze", "masked_fill_"]))
    assert not any(map(is_tensor_only_method, ["sum", "add", "split", "to", "size", "append"]))
    assert is_array_method("reshape")
    assert not is_array_method("detach")
