import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
x = torch.randn(4, 3)


def f(x):
    ce = model(x).sum()
    loss = ce
    loss += 1
    print("{ce:.3f}".format(**locals()))
    return loss


f(x).backward()
