import torch
from torch import nn

torch.manual_seed(0)

class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.fc = nn.Linear(width, width)

    def forward(self, x):
        out = torch.relu(self.fc(x))
        out += x  # the shortcut
        return out


Block(4)(torch.randn(6, 4)).square().mean().backward()
