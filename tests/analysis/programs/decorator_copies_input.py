import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)


def on_a_copy(function):
    def wrapper(x):
        return function(x.clone())

    return wrapper


@on_a_copy
def shifted(x):
    x += 1
    return x


shifted(model(torch.randn(4, 3)).tanh()).sum().backward()
