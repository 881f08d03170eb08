"""What the common classes of `torch.distributions` save. A test checks this against torch."""

from typing import NamedTuple

from inplace_fix_analysis.ops.schema import OUT, Key


class Distribution(NamedTuple):
    parameters: tuple[str, ...]
    saves: dict[str, tuple[Key, ...]]
    """By method (or the lazy `probs`): "value", OUT, and parameters, each if it requires grad."""
    normalizes: bool = False
    """The constructor saves its argument, and stores a normalized copy instead."""


def _create_location_scale(**overrides: tuple[Key, ...]) -> Distribution:
    return Distribution(
        ("loc", "scale"), {"log_prob": ("scale",), "entropy": ("scale",), **overrides}
    )


_PROBS, _GAMMA = ("probs", "logits"), ("concentration", "rate")
DISTRIBUTIONS = {
    "Normal": _create_location_scale(),
    "Cauchy": _create_location_scale(),
    "Gumbel": _create_location_scale(),
    "Laplace": _create_location_scale(entropy=()),
    "LogNormal": _create_location_scale(rsample=(OUT,)),
    "Bernoulli": Distribution(
        _PROBS, {"log_prob": (*_PROBS, "value"), "entropy": _PROBS, "probs": (OUT,)}
    ),
    "Categorical": Distribution(_PROBS, {"log_prob": ("value",), "probs": (OUT,)}, True),
    "OneHotCategorical": Distribution(_PROBS, {"probs": (OUT,)}, True),
    "Beta": Distribution(("concentration1", "concentration0"), {"rsample": (OUT,)}),
    "Dirichlet": Distribution(
        ("concentration",),
        {"rsample": ("concentration", OUT), "log_prob": ("concentration", "value")},
    ),
    "Gamma": Distribution(_GAMMA, {"rsample": _GAMMA, "log_prob": (*_GAMMA, "value")}),
    "Exponential": Distribution(("rate",), {"rsample": ("rate",), "log_prob": ("rate", "value")}),
    "Poisson": Distribution(("rate",), {"log_prob": ("rate", "value")}),
}
