import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 2)
rate = torch.distributions.LogNormal(model(torch.randn(4, 3)), 0.3).rsample()
rate += 1e-3  # fault
rate.log().sum().backward()
