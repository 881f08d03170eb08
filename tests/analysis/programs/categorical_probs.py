import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 4)
policy = torch.distributions.Categorical(logits=model(torch.randn(5, 3)))
p = policy.probs
p[:, 0] = 0  # fault
(p * torch.randn(5, 4)).sum().backward()
