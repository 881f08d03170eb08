import torch
from torch import nn

torch.manual_seed(0)


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 3)

    def forward(self, x):
        outs = ()
        for _ in range(2):
            x = self.fc(x).relu()
            outs += (x,)
        return outs


model = M()
sum(o.sum() for o in model(torch.randn(2, 3))).backward()
