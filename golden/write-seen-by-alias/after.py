import torch
from torch import nn

torch.manual_seed(0)
gate = nn.Linear(4, 4)(torch.randn(6, 4)).sigmoid().clone()
first = gate[:, 0]
gate *= 2  # `first` must see this
(gate.sum() + first.square().sum()).backward()
