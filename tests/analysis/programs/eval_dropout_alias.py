import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Dropout(0.5)).eval()
y = model(torch.randn(2, 3))
y += 1  # fault
y.sum().backward()
