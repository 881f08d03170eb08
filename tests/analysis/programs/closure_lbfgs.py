import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 1)
opt = torch.optim.LBFGS(model.parameters(), max_iter=2)
x = torch.randn(4, 3)


def closure():
    opt.zero_grad()
    y = model(x).sigmoid()
    y -= 0.5  # fault
    l = y.square().sum()
    l.backward()
    return l


opt.step(closure)
