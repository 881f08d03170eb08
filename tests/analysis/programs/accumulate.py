import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 1))
opt = torch.optim.SGD(model.parameters(), 0.1)
total = 0
for i in range(8):
    total += model(torch.randn(4, 3)).mean()
    if (i + 1) % 4 == 0:
        total.backward()
        opt.step()
        opt.zero_grad()
        total = 0
