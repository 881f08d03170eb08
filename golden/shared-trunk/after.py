import torch
from torch import nn

torch.manual_seed(0)
trunk = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 2))
first_opt = torch.optim.SGD(trunk.parameters(), lr=0.1)
second_opt = torch.optim.SGD(trunk.parameters(), lr=0.2)
for _ in range(3):
    out = torch.func.functional_call(trunk, {k: p.clone() for k, p in trunk.named_parameters()}, (torch.randn(6, 4),))
    first_opt.zero_grad()
    out[:, 0].square().mean().backward(retain_graph=True)
    first_opt.step()
    second_opt.zero_grad()
    out[:, 1].square().mean().backward()
    second_opt.step()
