"""Programs that the server's tests edit."""

BLOCK = """\
import torch


def forward(x):
    y = torch.exp(x)
    y += 1
    return y
"""
FIXED_BLOCK = BLOCK.replace("y += 1", "y = y + 1")

# The write is a fault only because of what the caller passes.
HELPER = """\
def _shift(h):
    h.add_(1)
    return h
"""
CALLER = """\
import torch
from helper import _shift

w = torch.ones(3, requires_grad=True)
_shift(torch.exp(w)).sum().backward()
"""

# Only a fix that changes the gradients exists.
RECURRENT = """\
import torch

cell = torch.nn.RNNCell(2, 2)
optimizer = torch.optim.SGD(cell.parameters(), lr=0.1)
hidden = torch.zeros(1, 2)
for step in range(3):
    optimizer.zero_grad()
    hidden = cell(torch.ones(1, 2), hidden)
    hidden.sum().backward(retain_graph=True)
    optimizer.step()
"""
