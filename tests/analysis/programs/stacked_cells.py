import torch
from torch import nn

torch.manual_seed(0)
model = nn.ModuleList(nn.GRUCell(4, 4) for _ in range(2))
h = torch.zeros(2, 2, 4)
for x in torch.randn(3, 2, 4):
    for i, cell in enumerate(model):
        h[i] = cell(x if i == 0 else h[i - 1], h[i])  # fault
h[-1].sum().backward()
