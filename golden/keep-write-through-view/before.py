import torch
from torch import nn

torch.manual_seed(0)
boxes = nn.Linear(4, 4)(torch.randn(6, 4))
centres = boxes[:, :2]
centres += 1
boxes.square().mean().backward()
