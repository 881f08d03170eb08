import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(3, 3), getattr(nn, "Tanh")())
y = model(torch.randn(2, 3))
y /= 2  # fault
y.sum().backward()
