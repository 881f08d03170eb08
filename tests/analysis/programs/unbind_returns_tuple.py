import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
x = torch.randn(4, 3)
h = model(x)
parts = h.unbind(1)
parts[0].mul_(2)  # fault
torch.stack(parts + (h[:, 0],)).sum().backward()
