import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 2)
mean = model(torch.randn(4, 3))
std = F.softplus(mean)
first = torch.distributions.Normal(mean, std).log_prob(torch.ones(4, 2))
std *= 0.5  # fault
(first + std).sum().backward()
