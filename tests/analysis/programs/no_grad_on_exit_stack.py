import contextlib

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
x = torch.randn(4, 3)
with contextlib.ExitStack() as s:
    s.enter_context(torch.no_grad())
    model.weight.mul_(2)
model(x).sum().backward()
