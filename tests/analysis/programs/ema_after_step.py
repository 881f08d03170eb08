import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
import copy

model = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 1))
ema = copy.deepcopy(model)
opt = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(3):
    x = torch.randn(4, 3)
    with torch.no_grad():
        t = ema(x)
    loss = F.mse_loss(model(x), t + 1)
    opt.zero_grad()
    loss.backward()
    opt.step()
    for e, p in zip(ema.parameters(), model.parameters()):
        e.data.mul_(0.9).add_(p.data, alpha=0.1)
