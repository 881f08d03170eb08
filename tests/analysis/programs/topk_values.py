import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 5)
v, i = model(torch.randn(2, 3)).topk(2)
v /= 2
v.sum().backward()
