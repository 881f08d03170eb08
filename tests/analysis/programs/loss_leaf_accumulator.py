import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 1)
loss = torch.zeros(1, requires_grad=True)
for _ in range(3):
    loss += model(torch.randn(3))  # fault
loss.backward()
