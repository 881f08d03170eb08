import torch
from torch import nn

torch.manual_seed(0)
token = nn.Linear(2, 4)(torch.randn(1, 2)).expand(6, -1)
token = token + torch.randn(6, 4)
token.square().mean().backward()
