import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 2)
mean = model(torch.randn(4, 3))
noise = torch.distributions.Normal(mean, 1.0)
mean *= 3
(noise.mean + noise.rsample() + mean).sum().backward()
