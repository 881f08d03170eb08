import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
x = model(torch.randn(4, 3))
x[1:] = x[:-1]  # fault
x.sum().backward()
