import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
g = model(torch.randn(4, 3))
square = g * g
g[0, 1] = 0  # fault
g[g < 0] = 0  # fault
(g + square).sum().backward()
