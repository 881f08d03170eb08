import torch
from torch import nn

torch.manual_seed(0)
model = nn.ModuleList([nn.LSTMCell(3, 3) for _ in range(2)])
h = torch.zeros(2, 4, 3)
c = torch.zeros(2, 4, 3)
for t in range(5):
    x = torch.randn(4, 3)
    for i, cell in enumerate(model):
        h[i], c[i] = cell(x, (h[i], c[i]))  # fault
        x = h[i]
h.sum().backward()
