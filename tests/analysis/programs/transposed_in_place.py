import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
x = torch.randn(4, 3)


def f(x):
    h = model(x)
    h.unsqueeze_(0).mul_(2).squeeze_(0)
    h.transpose_(0, 1)
    h.tril_()
    return h.t().view(-1)


f(x).square().sum().backward()
