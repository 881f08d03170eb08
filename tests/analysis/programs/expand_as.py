import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
x = torch.randn(4, 3)
h = model(x).mean(0, keepdim=True).expand_as(x)
h += x  # fault
h.sum().backward()
