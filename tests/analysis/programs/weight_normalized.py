import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
out = model(torch.randn(2, 3, requires_grad=True))
with torch.no_grad():
    model.weight /= model.weight.norm()  # fault
out.sum().backward()
