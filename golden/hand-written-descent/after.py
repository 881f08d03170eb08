import torch
from torch import nn

torch.manual_seed(0)
w = torch.randn(4, requires_grad=True)
b = torch.zeros(1, requires_grad=True)
x = torch.randn(6, 4)
for _ in range(3):
    loss = (x @ w + b - 1).square().mean()
    loss.backward()
    with torch.no_grad():
        w -= 0.1 * w.grad
        b -= 0.1 * b.grad  # the bias
    w.grad = b.grad = None
