import torch
from torch import nn

torch.manual_seed(0)
gate = nn.Linear(4, 4)(torch.randn(6, 4)).sigmoid()
gate = gate.clone()
gate.data.round_()
(gate * torch.randn(6, 4)).sum().backward()
