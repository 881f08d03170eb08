import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 2)
std = model(torch.randn(4, 3)).exp()
std.clamp_(min=0.1)  # fault
torch.distributions.Normal(0.0, std).log_prob(torch.ones(4, 2)).sum().backward()
