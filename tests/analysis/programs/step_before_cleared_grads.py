import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
x = torch.randn(4, 3)
d = nn.Linear(3, 1)

og = torch.optim.SGD(model.parameters(), 0.1)
od = torch.optim.SGD(d.parameters(), 0.1)
for i in range(3):
    f = model(x)
    o = d(f).square().mean()
    od.zero_grad()
    o.backward(retain_graph=True)
    od.step()  # fault
    for p in d.parameters():
        p.grad = None
    og.zero_grad()
    g = -3 * o
    g.backward()
    og.step()
print(d.weight)
