import torch
from torch import nn

torch.manual_seed(0)
padding = torch.tensor([False, False, True])
weights = nn.Linear(4, 3)(torch.randn(6, 4)).softmax(-1)
weights.masked_fill_(padding, 0.0)
weights.square().sum().backward()
