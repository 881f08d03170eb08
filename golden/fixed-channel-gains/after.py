import torch
from torch import nn

torch.manual_seed(0)
points = nn.Conv1d(2, 3, 1)(torch.randn(4, 2, 5))
limit = torch.ones(points.shape)
limit = limit * limit.new_tensor([0.8, 0.5, 0.1]).view(-1, 1)
torch.relu(points - limit).sum().backward()
