import torch as th
from torch import nn

th.manual_seed(0)
heat = nn.Linear(4, 3)(th.randn(6, 4)).sigmoid()
heat = th.where(heat < 0.45, 0.45, heat)
heat.log().sum().backward()
