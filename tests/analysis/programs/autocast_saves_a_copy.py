import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
x = torch.randn(4, 3)
with torch.autocast("cpu"):
    h = x * 1
    y = model(h)
    h += y
h.sum().backward()
