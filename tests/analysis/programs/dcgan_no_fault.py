import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(3, 3), nn.LeakyReLU(0.2, True), nn.Linear(3, 1), nn.Sigmoid())
g = nn.Linear(2, 3)
od, og = torch.optim.SGD(model.parameters(), 0.1), torch.optim.SGD(g.parameters(), 0.1)
for _ in range(2):
    model.zero_grad()
    label = torch.full((4,), 1.0)
    F.binary_cross_entropy(model(torch.randn(4, 3)).view(-1), label).backward()
    fake = g(torch.randn(4, 2))
    label.fill_(0)
    F.binary_cross_entropy(model(fake.detach()).view(-1), label).backward()
    od.step()
    g.zero_grad()
    label.fill_(1)
    F.binary_cross_entropy(model(fake).view(-1), label).backward()
    og.step()
