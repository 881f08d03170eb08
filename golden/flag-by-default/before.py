import torch
from torch import nn

torch.manual_seed(0)

def head(width, inplace=True):
    return nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.SiLU(inplace))


head(4)(torch.randn(6, 4)).square().mean().backward()
