import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
x = torch.randn(4, 3)
h = model(x[:3])
m = (h > 0) * 1
h[m] = 0.5
print(h)
h.sum().backward()
