import torch
from torch import nn

torch.manual_seed(0)
model = nn.ModuleList([nn.Embedding(3, 4), nn.Linear(5, 4)])
for _ in range(2):
    queries = model[0].weight.unsqueeze(0).expand(2, -1, -1)
    queries += model[1](torch.randn(2, 5))[:, None]  # fault
    queries.tanh().sum().backward()
