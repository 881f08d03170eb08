import torch
from torch import nn

torch.manual_seed(0)
gain = nn.Parameter(torch.rand(3))
image = nn.Conv2d(1, 3, 1)(torch.randn(2, 1, 4, 4))
image[:, 0] = image[:, 0] * gain[0]
image[:, 1] = image[:, 1] * gain[1]  # green
image[:, 2] = image[:, 2] * gain[2]
image.square().mean().backward()
