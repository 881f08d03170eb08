import torch
from torch import nn

torch.manual_seed(0)
from collections import namedtuple

State = namedtuple("State", "h n")
model = nn.Linear(3, 3)
s = State(torch.tanh(model(torch.randn(2, 3))), 0)
s.h.mul_(2)  # fault
s.h.sum().backward()
