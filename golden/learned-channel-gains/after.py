import torch
from torch import nn

torch.manual_seed(0)
gain = nn.Parameter(torch.rand(3))
image = nn.Conv2d(1, 3, 1)(torch.randn(2, 1, 4, 4))
image = image * torch.stack([gain[0], gain[1], gain[2]]).view(-1, 1, 1)  # green
image.square().mean().backward()
