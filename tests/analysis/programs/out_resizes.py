import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
x = torch.randn(4, 3)
buf = torch.Tensor()
torch.mm(x, model.weight, out=buf)  # fault
buf.sum().backward()
