import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
x = torch.randn(4, 3)
model.weight[0] = 0  # fault
model.bias.fill_(1)  # fault
model(x).sum().backward()
