import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
ys = [model(torch.randn(2, 3)).relu() for _ in range(3)]
out = ys[0]
for y in ys[1:]:
    out += y  # fault
out.sum().backward()
