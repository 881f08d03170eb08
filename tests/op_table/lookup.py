"""Helpers that look up ops and layers by short names."""

from inplace_fix_analysis.ops import Arg, Key, LayerSpec, OpEffects, OpSpec, find_layer, find_op

T, TS, NUMBER, UNKNOWN = Arg.TENSOR, Arg.TENSORS, Arg.NUMBER, Arg.UNKNOWN


def get_op(name: str) -> OpSpec:
    """`x.relu` is the method, `F.relu` the functional and `relu` the function of torch."""
    prefix, _, rest = name.partition(".")
    qualified = {
        "x": f"torch.Tensor.{rest}",
        "F": f"torch.nn.functional.{rest}",
        "einops": name,
    }.get(prefix, f"torch.{name}")
    spec = find_op(qualified)
    assert spec is not None, qualified
    return spec


def resolve_call(name: str, *args: object, **kwargs: object) -> OpEffects:
    return get_op(name).get_effects(args, tuple(kwargs.items()))


def get_layer(name: str) -> LayerSpec:
    spec = find_layer(f"torch.nn.{name}")
    assert spec is not None, name
    return spec


def resolve_forward(
    name: str, *args: object, training: bool = True, **options: object
) -> OpEffects:
    return get_layer(name).get_effects(options, args or (T,), training)


def get_always_saved(effects: OpEffects, *needing_grad: Key) -> set[Key]:
    keys = needing_grad or effects.saves
    return {saved for key in keys for saved in effects.saves[key].always}
