import torch
from torch import nn

torch.manual_seed(0)
ACTS = {}


def register(name):
    def deco(c):
        ACTS[name] = c
        return c

    return deco


@register("gate")
class Gate(nn.Module):
    def forward(self, x):
        return x.sigmoid()


model = nn.Sequential(nn.Linear(3, 3), ACTS["gate"]())
y = model(torch.randn(2, 3))
y += 1  # fault
y.sum().backward()
