import torch
from torch import nn

torch.manual_seed(0)
x = torch.randn(5, 3, requires_grad=True)
y = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))(x)
selector, penalty = torch.zeros(5, 2), 0
for k in range(2):
    selector = torch.zeros_like(selector)
    selector[:, k] = 1
    (row,) = torch.autograd.grad(y, x, selector, create_graph=True)
    penalty = penalty + row.square().sum()
penalty.backward()
