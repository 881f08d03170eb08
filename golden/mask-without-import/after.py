"""The name `torch` is not bound here."""

import torch
from torch import manual_seed, nn, randn

manual_seed(0)
heat = nn.Linear(4, 3)(randn(6, 4)).sigmoid()
heat = torch.where(heat < 0.45, 0.45, heat)
heat.log().sum().backward()
