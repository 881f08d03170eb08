import torch
from torch import nn

torch.manual_seed(0)
x = nn.Linear(4, 4)(torch.randn(6, 4))
nn.functional.relu(x, inplace=True)
x.square().mean().backward()
