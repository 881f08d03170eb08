import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(3, 4), nn.Sigmoid(), nn.Dropout(0.3), nn.Linear(4, 1))
for m in model.modules():
    if isinstance(m, (nn.ReLU, nn.Dropout)):
        m.inplace = True  # fault
model(torch.randn(5, 3)).sum().backward()
