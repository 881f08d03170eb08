import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
h = model(torch.randn(4, 3))
h[torch.tensor([0, 0, 2])] += 1.0
rows = torch.tensor([1, 1, 3])
h[rows] *= 0.5
h.square().sum().backward()
