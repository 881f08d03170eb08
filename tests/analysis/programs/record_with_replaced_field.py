from collections import namedtuple

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
State = namedtuple("State", "hidden count")
h = model(torch.randn(4, 3))
state = State(None, 0)._replace(hidden=h)
h *= 3
(h.sum() + state.hidden.sum()).backward()
