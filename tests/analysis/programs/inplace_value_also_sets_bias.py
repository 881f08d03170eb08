import torch
from torch import nn

torch.manual_seed(0)
x = torch.randn(4, 3)


def block(i, o, act=True):
    return nn.Sequential(nn.Linear(i, o, bias=act), nn.ReLU(act))


model = block(3, 3)
model(x).sum().backward()
