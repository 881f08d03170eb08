import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(
    nn.Linear(4, 8),
    nn.ReLU(inplace=True),  # harmless: Linear does not save its output
    nn.Dropout(0.25, inplace=True),
    nn.Linear(8, 1),
)
model(torch.randn(6, 4)).square().mean().backward()
