"""`DISTRIBUTIONS` agrees with what torch saves."""

import pytest
import torch

from inplace_fix_analysis.ops import OUT
from inplace_fix_analysis.ops.distributions import DISTRIBUTIONS


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_distributions_save_what_is_listed(name: str) -> None:
    spec = DISTRIBUTIONS[name]
    alternatives = "logits" in spec.parameters
    for parameters in [(p,) for p in spec.parameters] if alternatives else [spec.parameters]:
        for method, saved in spec.saves.items():
            if (method,) == parameters:
                continue
            for key in {*saved, *(parameters if spec.normalizes else ())} - (
                set(spec.parameters) - set(parameters)
            ):
                arguments = {p: torch.full((3,), 0.4, requires_grad=True) * 1 for p in parameters}
                distribution = getattr(torch.distributions, name)(**arguments)
                value, result = distribution.sample(), getattr(distribution, method)
                if callable(result):
                    result = result(value) if method == "log_prob" else result()
                {**arguments, "value": value, OUT: result}[key].detach().add_(0)
                with pytest.raises(RuntimeError, match="modified by an inplace"):
                    result.sum().backward()
