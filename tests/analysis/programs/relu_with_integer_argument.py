import torch
from torch import nn

torch.manual_seed(0)
x = torch.randn(4, 3)
model = nn.Sequential(nn.Linear(3, 3), nn.Sigmoid(), nn.ReLU(64))  # fault
model(x).sum().backward()
