import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(inplace=False), nn.Linear(8, 1))
model[0].register_full_backward_hook(lambda module, inputs, outputs: None)
model(torch.randn(6, 4, requires_grad=True)).square().mean().backward()
