import torch
from torch import nn

torch.manual_seed(0)


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 3)
        self.fc.bias[0] = 1.0  # fault

    def forward(self, x):
        return self.fc(x)


model = M()
model(torch.randn(2, 3)).sum().backward()
