import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
x = torch.randn(4, 3)
q = nn.Linear(3, 1)
oq = torch.optim.Adam(q.parameters())
op = torch.optim.Adam(model.parameters())
losses = [q(x).square().mean(), -q(model(x)).mean()]
for o, l in zip([oq, op], losses):
    o.zero_grad()
    l.backward()
    o.step()  # fault
