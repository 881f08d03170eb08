import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 1))
opt = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(3):
    loss = model(torch.randn(4, 3)).mean()
    for p in model.parameters():
        p.data.clamp_(-0.1, 0.1)  # fault
    opt.zero_grad()
    loss.backward()
    opt.step()
