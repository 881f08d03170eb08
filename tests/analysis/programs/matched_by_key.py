import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
match {"scores": model(torch.randn(4, 3)).exp()}:
    case {"scores": scores}:
        scores += 1  # fault
        scores.sum().backward()
