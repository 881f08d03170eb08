import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
x = model(torch.randn(5, 3))
for t in range(1, x.size(0)):
    x[t] = x[t] * torch.sigmoid(x[t - 1])  # fault
x.sum().backward()
