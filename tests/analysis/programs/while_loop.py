import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
z = model(torch.randn(3)).exp()
n = 0
u = torch.ones(3)
while n < 3:
    u /= (z * u).sum()  # fault
    n += 1
u.sum().backward()
