import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
x = torch.randn(4, 3)


def f(x):
    h = model(x)
    g = h
    h *= 3
    return torch.autograd.grad(h.square().sum(), g)[0]


print(f(x))
