import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class M(nn.Module):
    def __init__(self, n):
        super().__init__()
        self.n = n
        self.ls = nn.ModuleList(nn.Linear(3, 3) for _ in range(n))

    def forward(self, x):
        r = x
        for i, l in enumerate(self.ls):
            x = F.relu(l(x)) if i < self.n - 1 else l(x)
        x += r
        return x


model = M(7)
model(torch.randn(2, 3)).sum().backward()
