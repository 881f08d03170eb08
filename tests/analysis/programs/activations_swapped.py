import torch
from torch import nn

torch.manual_seed(0)
x = torch.randn(4, 3)
model = nn.Sequential(nn.Linear(3, 3), nn.Sigmoid(), nn.ReLU(True))


def swap(m):
    for n, c in m.named_children():
        if isinstance(c, nn.ReLU):
            setattr(m, n, nn.ReLU())
        else:
            swap(c)


swap(model)
model(x).sum().backward()
