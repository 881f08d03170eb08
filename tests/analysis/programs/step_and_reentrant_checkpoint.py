import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)
model = nn.Linear(3, 3)
x = torch.randn(4, 3)
d = nn.Linear(3, 1)
og = torch.optim.SGD(model.parameters(), 0.1)
od = torch.optim.SGD(d.parameters(), 0.1)
for i in range(3):
    f = checkpoint(model, x.clone().requires_grad_(), use_reentrant=True)
    o = d(f).square().mean()
    od.zero_grad()
    o.backward(retain_graph=True)
    od.step()  # fault
    og.zero_grad()
    g = -3 * o
    g.backward()
    og.step()
print(d.weight)
