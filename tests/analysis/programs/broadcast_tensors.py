import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
a, b = torch.broadcast_tensors(model(torch.randn(4, 3)).exp(), torch.ones(4, 3))
a += b  # fault
a.sum().backward()
