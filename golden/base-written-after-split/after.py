import torch
from torch import nn

torch.manual_seed(0)
stats = nn.Linear(4, 6)(torch.randn(5, 4))
mean, spread, rest = stats.tensor_split([2, 2 + 3], dim=1)
stats.clamp_(-0.3, 0.3)
(mean.sum() + spread.exp().sum() + rest.sum()).backward()
