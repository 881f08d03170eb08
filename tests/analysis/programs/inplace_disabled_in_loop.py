import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(3, 4), nn.Sigmoid(), nn.ReLU(True), nn.Linear(4, 1))
for m in model.modules():
    if hasattr(m, "inplace"):
        m.inplace = False
model(torch.randn(5, 3)).sum().backward()
