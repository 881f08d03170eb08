import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 1)
x = torch.randn(4, 3)
delta = torch.zeros_like(x, requires_grad=True)
for _ in range(3):
    model(x + delta).square().sum().backward()
    delta += 0.1 * delta.grad.sign()  # fault
    delta.clamp_(-0.2, 0.2)  # fault
    delta.grad.zero_()
