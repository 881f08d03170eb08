import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
y = model(torch.randn(2, 3)).sigmoid().t().contiguous()
y += 1
y.sum().backward()
