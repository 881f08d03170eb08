import torch
from torch import nn

torch.manual_seed(0)
model = nn.MultiheadAttention(4, 2)
x = torch.randn(3, 2, 4)
o, w = model(x, x, x)
o += x
o.sum().backward()
