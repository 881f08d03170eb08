import torch
from torch import nn

torch.manual_seed(0)
import functools
import operator

model = nn.Linear(3, 3)
ys = [model(torch.randn(2, 3)).relu() for _ in range(3)]
functools.reduce(operator.iadd, ys).sum().backward()  # fault
