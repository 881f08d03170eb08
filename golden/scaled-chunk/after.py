import torch
from torch import nn

torch.manual_seed(0)
query, key = nn.Linear(4, 6)(torch.randn(5, 4)).chunk(2, dim=-1)
query = query * 0.5
(query @ key.T).square().mean().backward()
