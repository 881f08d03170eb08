import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(4, 1)
for _ in range(2):
    model(torch.randn(6, 4)).square().mean().backward()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter -= 0.1 * parameter.grad
            parameter.grad.zero_()
