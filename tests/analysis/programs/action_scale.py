import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 2)
d = torch.distributions.Normal(model(torch.randn(4, 3)), 1.0)
a = d.sample()
lp = d.log_prob(a)
a.clamp_(-1, 1)
lp.sum().backward()
