import torch
from torch import nn

torch.manual_seed(0)
x = torch.randn(4, 3)
model = nn.Conv2d(3, 4, 1).to(memory_format=torch.channels_last)


def f(x):
    h = model(x)
    h.masked_fill_(h < 0, 0)
    return h.permute(0, 2, 3, 1).view(-1, 4)


f(torch.randn(2, 3, 2, 2).contiguous(memory_format=torch.channels_last)).sum().backward()
