import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1))
loss = model(torch.randn(4, 2)).square().mean()
gs = torch.autograd.grad(loss, list(model.parameters()), create_graph=True)
pen = sum(g.square().sum() for g in gs)
with torch.no_grad():
    for p, g in zip(model.parameters(), gs):
        p -= 0.1 * g  # fault
pen.backward()
