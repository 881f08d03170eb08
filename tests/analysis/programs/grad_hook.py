import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
x = torch.randn(2, 3)
a = model(x)
b = model(x * 2)
a.register_hook(lambda g: g.mul_(2))  # fault
(a + b).square().sum().backward()
