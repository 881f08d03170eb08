"""A residual block with the commonest in-place fault."""

from torch import nn


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(width, width)
        self.relu = nn.ReLU()

    def forward(self, x):
        out = self.relu(self.linear(x))
        out += x
        return out
