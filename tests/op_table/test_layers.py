"""The known facts about layers."""

import pytest

from inplace_fix_analysis.ops import BIAS, OUT, WEIGHT, Alias, Key

from .lookup import TS, UNKNOWN, T, get_always_saved, get_layer, resolve_forward


@pytest.mark.parametrize(
    ("name", "for_input", "for_weight"),
    [
        ("Linear", {WEIGHT}, {0}),
        ("Conv2d", {0, WEIGHT}, {0, WEIGHT}),
        ("BatchNorm2d", {0, WEIGHT}, {0, WEIGHT}),
        ("LayerNorm", {0, WEIGHT, BIAS}, {0, WEIGHT, BIAS}),
        ("GRU", {WEIGHT}, {0, WEIGHT}),
        ("GRUCell", {WEIGHT}, {0}),
        ("LSTMCell", {WEIGHT}, {0}),
        ("RNNCell", {WEIGHT, OUT}, {0, OUT}),
        ("LSTM", {0, WEIGHT, BIAS, OUT}, {0, WEIGHT, BIAS, OUT}),
    ],
)
def test_saves_of_layers(name: str, for_input: set[Key], for_weight: set[Key]) -> None:
    for training in (True, False):
        effects = resolve_forward(name, training=training)
        assert (get_always_saved(effects, 0), get_always_saved(effects, WEIGHT)) == (
            for_input,
            for_weight,
        )


def test_layer_options() -> None:
    assert resolve_forward("ReLU").writes is None
    assert resolve_forward("ReLU", inplace=UNKNOWN).writes is None
    assert resolve_forward("ReLU", inplace=True).writes == 0
    assert resolve_forward("AlphaDropout", inplace=True).writes is None
    assert resolve_forward("Dropout", inplace=True, training=False).writes is None
    assert resolve_forward("Embedding", max_norm=1.0).writes == WEIGHT
    assert BIAS not in resolve_forward("Linear", bias=False).saves


def test_layer_aliases() -> None:
    assert resolve_forward("Dropout").alias is Alias.NONE
    assert resolve_forward("Dropout", p=0).alias is Alias.VIEW
    assert resolve_forward("Dropout", training=False).alias is Alias.VIEW
    assert resolve_forward("Identity").alias is Alias.VIEW
    assert resolve_forward("Flatten").alias is Alias.VIEW_OR_COPY


def test_layer_inputs_and_outputs() -> None:
    assert get_always_saved(resolve_forward("Embedding")) == {0}
    assert get_always_saved(resolve_forward("CrossEntropyLoss", T, T), 0) == {1}
    assert len(resolve_forward("LSTM", T, TS).outputs) == 3
    assert len(resolve_forward("MultiheadAttention", T, T, T).outputs) == 2


def test_layer_constructors() -> None:
    assert get_layer("LeakyReLU").parameters == ("negative_slope", "inplace")
    assert get_layer("LSTM").parameters[:3] == ("input_size", "hidden_size", "num_layers")
    assert get_layer("Dropout").defaults == {"p": 0.5, "inplace": False}
    assert get_layer("BatchNorm2d").has_weight({})
    assert not get_layer("BatchNorm2d").has_weight({"affine": False})
    assert not get_layer("InstanceNorm2d").has_weight({})
    assert not get_layer("ReLU").has_weight({})
