import torch
from torch import nn

torch.manual_seed(0)


class Storage:
    def __init__(self):
        self.obs = torch.zeros(4, 2, 3)
        self.i = 0

    def insert(self, o):
        self.obs[self.i + 1].copy_(o)  # fault
        self.i += 1


model = nn.Linear(3, 1)
s = Storage()
vs = []
for t in range(3):
    vs.append(model(s.obs[t]))
    s.insert(torch.randn(2, 3))
torch.stack(vs).sum().backward()
