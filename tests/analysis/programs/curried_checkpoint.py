import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)
model = nn.Linear(3, 3)


@checkpoint(use_reentrant=False)
def activate(x):
    return x.exp()


hidden = model(torch.randn(2, 3))
first = activate(hidden)
second = checkpoint(use_reentrant=False)(torch.tanh)(first * 2)
second += 1
hidden *= 2  # fault
(second + hidden).sum().backward()
