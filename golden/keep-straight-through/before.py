import torch
from torch import nn

torch.manual_seed(0)
hidden = nn.Linear(4, 4)(torch.randn(6, 4)) * 4
hidden.data.round_()
hidden.square().mean().backward()
