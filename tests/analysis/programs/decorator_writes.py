import functools

import torch
from torch import nn

torch.manual_seed(0)


def scaled(factor):
    def decorate(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            out = function(*args, **kwargs)
            out *= factor  # fault
            return out

        return wrapper

    return decorate


class Actor(nn.Linear):
    @scaled(2.0)
    def forward(self, state):
        return super().forward(state).tanh()


model = Actor(3, 2)
model(torch.randn(4, 3)).sum().backward()
