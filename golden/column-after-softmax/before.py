import torch
from torch import nn

torch.manual_seed(0)
probs = nn.Linear(4, 3)(torch.randn(6, 4)).softmax(-1)
probs[:, 0] = 0  # never predict the background
probs.square().sum().backward()
