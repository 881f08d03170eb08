import torch
from torch import nn

torch.manual_seed(0)
fc, act = nn.Linear(4, 4), nn.LeakyReLU(0.2, inplace=True)
x = fc(torch.randn(6, 4))
(fc(act(x)) + x).square().mean().backward()  # the skip path reads the activated values
