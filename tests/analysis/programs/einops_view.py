import torch
from torch import nn

torch.manual_seed(0)
from einops import rearrange

model = nn.Linear(3, 4)
y = model(torch.randn(2, 3)).exp()
z = rearrange(y, "b (h d) -> b h d", h=2)
z[:, 0] = 0  # fault
y.sum().backward()
