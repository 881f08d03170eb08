import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
a, b = model(torch.randn(3, 3)), model(torch.randn(3, 3))
product = torch.linalg.multi_dot([a, b, b])
a += 1  # fault
(product + a).sum().backward()
