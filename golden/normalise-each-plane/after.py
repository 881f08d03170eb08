import torch
from torch import nn

torch.manual_seed(0)
image = nn.Conv2d(1, 3, 1)(torch.randn(1, 4, 4))
for i in range(len(image)):
    plane = image[i]
    plane.sub_(0.5).div_(0.25)
image.square().mean().backward()
