import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
buf = torch.zeros(4, 3)
with torch.no_grad():
    head = buf[:2]
head += model(torch.randn(2, 3))  # fault
head.sum().backward()
