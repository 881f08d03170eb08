import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 4)
d = torch.distributions.Categorical(logits=model(torch.randn(4, 3)))
a = d.sample()
lp = d.log_prob(a)
a += 1  # fault
lp.sum().backward()
