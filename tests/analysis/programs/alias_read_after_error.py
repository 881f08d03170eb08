import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
x = torch.randn(4, 3)


def f(x):
    h = model(x)
    g = h
    try:
        h *= 2
        int("a")
        g = h
    except ValueError:
        pass
    return g


f(x).sum().backward()
