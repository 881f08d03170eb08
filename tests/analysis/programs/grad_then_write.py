import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 1)
x = torch.randn(4, 3, requires_grad=True)
y = model(x).tanh()
(g,) = torch.autograd.grad(y.sum(), x)
y += 1
x2 = x + g.sign()
model(x2).sum().backward()
