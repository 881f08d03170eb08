import torch
from torch import nn

torch.manual_seed(0)
points = nn.Conv1d(2, 3, 1)(torch.randn(4, 2, 5))
limit = torch.ones(points.shape)
limit[:, 0, :] = limit[:, 0, :] * 0.8
limit[:, 1, :] = limit[:, 1, :] * 0.5
limit[:, 2, :] = limit[:, 2, :] * 0.1
torch.relu(points - limit).sum().backward()
